// A workflow for engine.mjs, whose first step fails once while its second is still queued.
export default (ctx) => Promise.all([ctx.step('fail-once', null), ctx.step('hold', '.')]);
