import { type LinkedPipe, linkedPipe } from "../system/linked-pipe.ts";

export type FunctionName = "poller" | "batch-sync" | "convert-default" | "copy";

/**
 * A value of the deployed pipe, or undefined anywhere else. A function sees only the values that the component gives
 * it; a command under `sst shell` sees all of them.
 */
export function deployed(key: keyof LinkedPipe, env = process.env): string | undefined {
  const pipe = linkedPipe(env);
  // A function's link is sealed into its code before the function has a name.
  return key === pipe.self ? env.AWS_LAMBDA_FUNCTION_NAME : pipe[key];
}
