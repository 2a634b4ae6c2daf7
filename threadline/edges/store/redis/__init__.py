"""Redis. A row is a hash, an index is a sorted set, and a write is one script."""
