import middy from "@middy/core";
import { type CopyEvent, copy } from "../packages/engine/backfill/copy.ts";
import { type FunctionContext, withServices } from "../packages/hosts/lambda/middleware.ts";

export const handler = middy<CopyEvent | null, object, Error, FunctionContext>()
  .use(withServices())
  .handler((event, { invocation }) => copy(invocation, event ?? {}));
