"""The two controllers. Each gathers a snapshot of one object, calls its plan, and applies it."""
