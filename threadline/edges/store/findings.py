"""What pattern detection has found, so that a second run costs only what is new."""

TABLES: list[str] = []
