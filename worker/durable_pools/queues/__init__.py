"""Queues, with nothing of any one store at this level: `protocols` says what a transport does."""
