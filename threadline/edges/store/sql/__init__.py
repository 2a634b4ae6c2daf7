"""SQLite and PostgreSQL. No SQL and no transaction of the store's is outside this folder."""
