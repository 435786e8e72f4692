"""How the client finds its server and talks to it."""
