"""SQLite: conversations, spending and the ledger of tasks."""
