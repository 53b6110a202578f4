// Generated from the Python steps by `durable-pools types`. Do not edit it.
/* eslint-disable */

/** The part of a workflow's `ctx` that these functions use. Both engines have it. */
export interface StepCaller {
  step(name: string, input: any, options?: any): Promise<unknown>;
}

/** The engine's own options for a step, such as `retries`. */
export type StepOptions<Ctx extends StepCaller> = Ctx["step"] extends (
  name: never,
  input: never,
  options?: infer Options,
) => unknown
  ? Options
  : never;

export interface Document {
  text: string;
}

export interface Image {
  page: number;
  file: string;
}

export interface Keywords {
  words: number;
  top: string[];
}

export interface Page {
  n: number;
  /** @default 1 */
  seconds?: number;
}

export function documentsFingerprint<Ctx extends StepCaller>(
  ctx: Ctx,
  input: Document,
  options?: StepOptions<Ctx>,
): Promise<string> {
  return ctx.step("documents.fingerprint", input, options) as Promise<string>;
}

/** Counts the words, and finds the three that are used most. */
export function documentsKeywords<Ctx extends StepCaller>(
  ctx: Ctx,
  input: Document,
  options?: StepOptions<Ctx>,
): Promise<Keywords> {
  return ctx.step("documents.keywords", input, options) as Promise<Keywords>;
}

/** Stands for a slow call to another service, and reports how far it has got. */
export function documentsRenderPage<Ctx extends StepCaller>(
  ctx: Ctx,
  input: Page,
  options?: StepOptions<Ctx>,
): Promise<Image> {
  return ctx.step("documents.render-page", input, options) as Promise<Image>;
}
