"""Patterns, as pure functions of journals. docs/diagnosis.md says what each kind finds."""
