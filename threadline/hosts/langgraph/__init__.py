"""Hosts LangGraph graphs. `adapter.py` is the way in."""
