// The real AdonisJS queue adapter. `where` is a Redis key prefix, or else a jobs table.
export async function openAdapter(url, where) {
  if (url.startsWith('postgresql:')) {
    const { knex } = await import('@boringnode/queue/drivers/knex_adapter');
    // Lucid, through which an app reaches its database, leaves Knex its pool of ten.
    return knex({ client: 'pg', connection: url }, where || undefined)();
  }
  const { redis } = await import('@boringnode/queue/drivers/redis_adapter');
  const { Redis } = await import('ioredis');
  return redis(new Redis(url, { keyPrefix: where }))();
}
