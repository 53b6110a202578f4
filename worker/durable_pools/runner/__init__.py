"""Runs user code. A runner never talks to Redis."""
