// What the three long-running functions have in common.

import { isDeepStrictEqual } from "node:util";
import { hasCode, toProblem } from "../../common/errors.ts";
import type { WorkerName } from "../../state/pipe-state.ts";
import type { Invocation } from "../extensions.ts";
import type { Resources } from "../resources.ts";

/** Keeps a run's error for `status`, until a later run goes well. Failing to do so changes nothing else. */
export async function keepingLastError<Result extends { outcome: string }>(
  { state }: Pick<Resources, "state">,
  name: WorkerName,
  work: () => Promise<Result>,
): Promise<Result> {
  const quietly = (write: () => Promise<void>): Promise<void> => Promise.try(write).catch(() => {});
  try {
    const result = await work();
    if (result.outcome !== "busy")
      await quietly(async () => {
        if ((await state.lastErrors.read([name])).size > 0) await state.lastErrors.delete([name]);
      });
    return result;
  } catch (error) {
    if (!hasCode(error, "LEASE_LOST"))
      await quietly(() => state.lastErrors.write([[name, { ...toProblem(error), atMs: Date.now() }]]));
    throw error;
  }
}

/**
 * A wake-up that finds the lease taken is lost. So the holder looks again once it has let go, and has another run if
 * what `demand` returns has changed since it began.
 */
export async function untilNoNewDemand<Result extends { outcome: string }>(
  { timeLeftMs }: Invocation,
  demand: () => Promise<unknown>,
  work: (first: boolean) => Promise<Result>,
): Promise<Result> {
  let before = await demand();
  const result = await work(true);
  for (let last = result; last.outcome === "done" && timeLeftMs() > 0; last = await work(false)) {
    const now = await demand();
    if (isDeepStrictEqual(now, before)) break;
    before = now;
  }
  return result;
}
