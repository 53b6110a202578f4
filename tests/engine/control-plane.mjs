// The real engine and transport, serving tenants. The engine starts runs by itself. Requests are the
// NestJS module's to answer, so this answers them through the transport as that would.
//
//   node control-plane.mjs <redis-port>
import 'reflect-metadata';
import { InMemoryStateStore, WorkflowEngine } from '@dudousxd/nestjs-durable-core';
import { BullMQTransport } from '@dudousxd/nestjs-durable-transport-bullmq';

const transport = new BullMQTransport({ connection: { host: '127.0.0.1', port: Number(process.argv[2]) } });
const engine = new WorkflowEngine({ store: new InMemoryStateStore(), transport, controlPlane: transport });
let executions = 0;
engine.register('child', '1', async (_, input) => ({ input, executions: ++executions }));

engine.subscribe(async (event) => {
  const { namespace } = await engine.getRun(event.runId);
  await transport.publishTenantEvent({ tenant: namespace, event });
});
transport.onRunRequest(async ({ requestId, body }) => {
  const result =
    body.kind === 'getRunDetail'
      ? { ok: true, data: await engine.getRun(body.runId) }
      : { ok: false, error: { message: `cannot ${body.kind}`, code: 'unsupported' } };
  await transport.publishRunReply({ requestId, result });
});
console.log('serving');
