"""Work on the store and Temporal together: deleting, pruning and rebuilding."""
