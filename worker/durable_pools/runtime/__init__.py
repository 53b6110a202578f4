"""A supervisor holds the leases and runs no user code. Runners run user code and hold no lease."""
