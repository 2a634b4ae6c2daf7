"""The session workflow and its activities. Start at `workflow.py`."""
