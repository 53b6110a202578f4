// The engine's own Node worker, as a peer in the interop tests and the benchmarks.
//
//   node worker.mjs <redis-port> <prefix> <concurrency> <step-name>...
//
// Each step returns its input. With HANG set, it prints the step's name and never returns.
import 'reflect-metadata';
import { BullMQTransport } from '@dudousxd/nestjs-durable-transport-bullmq';

const [port, prefix, concurrency, ...names] = process.argv.slice(2);
const transport = new BullMQTransport({
  connection: { host: '127.0.0.1', port: Number(port) },
  prefix,
  concurrency: Number(concurrency),
});
for (const name of names) {
  const hang = () => new Promise(() => console.log(name));
  transport.handle(name, process.env.HANG ? hang : async (input) => input);
}
