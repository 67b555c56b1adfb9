import type { Invocation, Services } from "../engine/extensions.ts";
import type { Driver, FunctionName } from "../engine/resources.ts";

/** What the commands need of the driver that runs the functions in their own process. */
export interface LocalHost extends Driver {
  readonly services: Services;
  /** While it is false, `start` does nothing. */
  triggers: boolean;
  /** Makes the stores if they are not there, and stores the command's settings as the pipe's. */
  provide(intent: "setup" | "run"): Promise<void>;
  /** Has `listener` told of the errors of invocations that nobody waits for, until the result is disposed of. */
  onError(listener: (error: unknown) => void): Disposable;
  /** Resolves when the invocations so far have ended. */
  idle(...names: FunctionName[]): Promise<void>;
}

/** For engine code that a command calls itself. It has all the time that it needs. */
export const commandOf = ({ services }: LocalHost): Invocation => ({ services, timeLeftMs: () => Infinity });
