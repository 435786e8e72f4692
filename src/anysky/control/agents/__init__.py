"""What the server does over its links to the agents on a cluster's nodes."""
