"""Deciding what a session does next. Start at `decide.py`. Reducers, routers and approval rules run here."""
