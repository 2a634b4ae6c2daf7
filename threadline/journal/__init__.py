"""The journal's format: entries, checkpoints and the values in them. It imports nothing above it."""
