// The workflow that `make demo` runs. steps.ts comes from `durable-pools types steps:worker`.
import type { WorkflowCtx } from "@dudousxd/nestjs-durable-core";

import { documentsRenderPage, type Image, type Page } from "./steps.ts";

export default async function render(ctx: WorkflowCtx, page: Page): Promise<Image> {
  return await documentsRenderPage(ctx, page);
}
