"""The AdonisJS engine's `queue` transport on PostgreSQL: the Knex adapter of @boringnode/queue."""
