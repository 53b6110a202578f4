// Calls the real AdonisJS queue adapter: each input line is [method, ...arguments], as JSON.
//
//   node adapter.mjs <redis-url> <key-prefix>
import { createInterface } from 'node:readline';
import { redis } from '@boringnode/queue/drivers/redis_adapter';
import { Redis } from 'ioredis';

const [url, keyPrefix] = process.argv.slice(2);
const adapter = redis(new Redis(url, { keyPrefix }))();
adapter.setWorkerId('node-peer');

const revive = (_, value) => (value?.$date ? new Date(value.$date) : value);
for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...rest] = JSON.parse(line, revive);
  try {
    console.log(JSON.stringify({ value: await adapter[method](...rest) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
