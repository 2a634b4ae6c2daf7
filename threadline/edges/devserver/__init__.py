"""Temporal's development server, and the child processes that it and the test tools run as."""
