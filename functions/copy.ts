import middy from "@middy/core";
import { type CopyEvent, type CopyResult, copy } from "../packages/pipeline/copy/copy.ts";
import { type FunctionContext, withRuntime } from "../packages/pipeline/middleware.ts";

export const handler = middy<CopyEvent | null, CopyResult, Error, FunctionContext>()
  .use(withRuntime())
  .handler((event, { invocation }) => copy(invocation, event ?? {}));
