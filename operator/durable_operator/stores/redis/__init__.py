"""The store of a broker that is a Redis server."""
