"""Apps that use real libraries, one each, since those libraries change the whole process."""
