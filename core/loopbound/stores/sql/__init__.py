"""The ledger and its history in SQL, written once for SQLite and PostgreSQL."""
