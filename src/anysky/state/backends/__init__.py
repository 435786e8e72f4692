"""SQLite and PostgreSQL: opening either, and copying between them."""
