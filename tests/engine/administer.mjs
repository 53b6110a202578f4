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
// BullMQ 5 moves a paused queue's jobs to a list of their own, and BullMQ 6 leaves them waiting.
const paused = (await queue.isPaused()) ? await queue.count() : 0;
await queue.resume();
const dependencies = await job.getDependenciesCount();
const cleaned = await queue.clean(0, 10, 'wait');
console.log(JSON.stringify({ paused, processed: dependencies.processed, cleaned }));
process.exit(0);
