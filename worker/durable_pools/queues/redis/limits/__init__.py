"""Limits on Redis, for both transports. state.lua says what is stored."""
