"""Sets things up around anysky: SSH config, the shim, a user service, kind, and a team's server."""
