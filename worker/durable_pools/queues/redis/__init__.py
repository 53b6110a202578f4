"""The Redis store.

Each call of a Queue is one Lua script, which `scripts.py` assembles from files. The files in this
folder serve both transports. Those in `bullmq/` and `adonis/` know one transport's keys.
"""
