// A Node worker on the real adapter, with the loop that the AdonisJS engine documents: claim, beat,
// run, push the result, complete. Each step returns its input.
//
//   node adonis-worker.mjs <redis-port-or-postgres-url> <prefix> <concurrency> <step-name>...
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { openAdapter } from './open-adapter.mjs';

const [server, prefix, concurrency, ...names] = process.argv.slice(2);
const adapter = await openAdapter(Number(server) ? `redis://127.0.0.1:${server}` : server);
adapter.setWorkerId(randomUUID());

const push = (queue, name, payload) =>
  adapter.pushOn(`${prefix}:${queue}`, { id: randomUUID(), name, payload, attempts: 0, createdAt: Date.now() });

async function run(job, queue) {
  const { runId, seq, stepId, group, input } = job.payload;
  const startedAt = Date.now();
  await push('heartbeats', 'heartbeat', { runId, seq, stepId, group, at: startedAt });
  await push('results', 'result', { runId, seq, stepId, status: 'completed', startedAt, output: input });
  await adapter.completeJob(job.id, queue);
}

async function serve(queue) {
  const running = new Set();
  for (let pause = 200; ; ) {
    if (running.size >= Number(concurrency)) await Promise.race(running);
    const job = await adapter.popFrom(queue);
    if (job) {
      const step = run(job, queue).finally(() => running.delete(step));
      running.add(step);
    } else {
      await sleep(pause);
    }
    pause = job ? 200 : Math.min(2 * pause, 800);
  }
}

for (const name of names) void serve(`${prefix}:tasks:${name}`);
