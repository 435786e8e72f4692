"""Users, workspaces, their secrets, and the audit log."""
