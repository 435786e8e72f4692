"""Amazon EC2. Only `session` imports the SDK, and only once there is a sign of credentials."""
