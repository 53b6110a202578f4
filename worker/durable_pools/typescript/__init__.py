"""Writes the TypeScript types of an app's steps: type hints, then JSON Schema, then TypeScript."""
