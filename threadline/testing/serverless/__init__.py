"""`local`: the engine with no server. Start at `client.py`."""
