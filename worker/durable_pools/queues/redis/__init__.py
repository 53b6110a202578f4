"""Both transports on Redis: the connection, the keys, and the scripts that they share."""
