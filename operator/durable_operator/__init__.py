"""The Durable Pools operator."""
