"""Memory across sessions. Start at `stored.py`. Its SQL is with the rest, in `store/memories.py`."""
