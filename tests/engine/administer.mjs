// Uses the parts of BullMQ that an engine's operator may, and prints what came of them.
//
//   node administer.mjs <redis-url> <queue-name>
import { Queue } from 'bullmq';
import { Redis } from 'ioredis';

const [url, name] = process.argv.slice(2);
const connection = new Redis(url, { maxRetriesPerRequest: null, disableClientInfo: true });
const queue = new Queue(name, { connection });

const job = await queue.add('task', {});
await queue.pause();
const paused = await queue.getJobCountByTypes('paused');
await queue.resume();
const dependencies = await job.getDependenciesCount();
const cleaned = await queue.clean(0, 10, 'wait');
console.log(JSON.stringify({ paused, processed: dependencies.processed, cleaned }));
process.exit(0);
