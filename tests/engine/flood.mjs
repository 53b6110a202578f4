// A workflow for engine.mjs, with two steps that are each sent `size` characters.
export default async (ctx, { n, size }) => {
  const first = await ctx.step('echo', 'x'.repeat(size));
  const second = await ctx.step('echo', first);
  return second.length === size ? n : null;
};
