"""`kubectl durable`."""
