import middy from "@middy/core";
import { type FunctionContext, withRuntime } from "../packages/pipeline/middleware.ts";
import { type SyncEvent, type SyncResult, sync } from "../packages/pipeline/sync/sync.ts";

export const handler = middy<SyncEvent | null, SyncResult, Error, FunctionContext>()
  .use(withRuntime())
  .handler((event, { invocation }) => sync(invocation, event ?? {}));
