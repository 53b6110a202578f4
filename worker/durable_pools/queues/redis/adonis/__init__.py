"""The `adonis-queue` transport on Redis, in the format of the adapter's Redis version."""
