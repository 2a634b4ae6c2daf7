"""Runs sessions under seeded faults, and checks the promises from outside the journal: `python -m tests.chaos`."""
