"""The HTTP API. docs/http.md is its manual."""
