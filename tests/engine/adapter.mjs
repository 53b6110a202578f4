// Calls the real AdonisJS queue adapter: each input line is [method, ...arguments], as JSON.
//
//   node adapter.mjs <redis-or-postgres-url> <key-prefix-or-table>
import { createInterface } from 'node:readline';
import { openAdapter } from './open-adapter.mjs';

const adapter = await openAdapter(...process.argv.slice(2));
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
