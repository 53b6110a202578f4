"""What both plans share: the objects as the operator reads them, logins and problems. Pure."""
