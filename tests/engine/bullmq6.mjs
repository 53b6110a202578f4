// `node --import ./bullmq6.mjs ...` gives every package BullMQ 6 and ioredis 6 in the place of 5.
import { registerHooks } from 'node:module';

registerHooks({
  resolve: (name, context, next) => next(name.replace(/^(bullmq|ioredis)(?=$|\/)/, (found) => `${found}6`), context),
});
