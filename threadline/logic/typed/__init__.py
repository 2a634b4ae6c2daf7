"""The boundary between users' typed values and the journal's JSON. docs/values.md has the rules."""
