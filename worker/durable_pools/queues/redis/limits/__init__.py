"""Limits on Redis: a Lua translation of `queues/limits.py`. state.lua says what is stored."""
