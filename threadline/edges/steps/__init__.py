"""What a worker does for a session: run an attempt, and record what follows. None of it needs Temporal."""
