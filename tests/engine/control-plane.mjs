// A real NestJS app with the engine in it, serving tenants.
//
//   node control-plane.mjs <module>
//
// The module exports `transport`, as the code that `kubectl durable connect` prints does.
import 'reflect-metadata';
import { pathToFileURL } from 'node:url';
import { DurableModule, WorkflowEngine } from '@dudousxd/nestjs-durable';
import { InMemoryStateStore } from '@dudousxd/nestjs-durable-core';
import { NestFactory } from '@nestjs/core';

const { transport } = await import(pathToFileURL(process.argv[2]));
const root = DurableModule.forRoot({ store: new InMemoryStateStore(), transport });
const app = await NestFactory.createApplicationContext(root, { logger: ['error'] });

const engine = app.get(WorkflowEngine);
let executions = 0;
engine.register('child', '1', async (_, input) => ({ input, executions: ++executions }));
engine.register('one-step', '1', (ctx, input) => ctx.step('echo', input));
engine.register('spawning', '1', (ctx, input) => ctx.step('ours.spawn', input));
console.log('serving');
