"""What the pool's and the broker's plans share: parsed objects, logins and problems. Pure."""
