import middy from "@middy/core";
import { batchSync, type SyncEvent, type SyncResult } from "../packages/engine/apply/sync.ts";
import { type FunctionContext, withServices } from "../packages/hosts/lambda/middleware.ts";

export const handler = middy<SyncEvent | null, SyncResult, Error, FunctionContext>()
  .use(withServices())
  .handler((event, { invocation }) => batchSync(invocation, event ?? {}));
