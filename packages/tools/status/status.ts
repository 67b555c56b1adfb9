import { WalhouseError } from "../../common/errors.ts";
import type { Services } from "../../engine/extensions.ts";
import { syncSeconds } from "../../engine/schedule/cadence.ts";
import { assess, type Health, limitsOf } from "../health/rules.ts";
import {
  askSource,
  askTarget,
  type Facts,
  factsOf,
  readSavedState,
  type SavedState,
  type SourceFacts,
  type TargetFacts,
} from "./facts.ts";

/** What `walhouse status --json` prints. Fields may be added; none is renamed or removed. */
export interface Status extends Facts {
  health: Health;
}

export interface StatusOptions {
  /** How far behind the pipe or a table may be, and still count as healthy. */
  maxLagSeconds?: number;
}

export function checkStatusOptions({ maxLagSeconds }: StatusOptions): void {
  if (maxLagSeconds !== undefined && !(Number.isFinite(maxLagSeconds) && maxLagSeconds > 0))
    throw new WalhouseError("OPTION_INVALID", "The most lag must be a number of seconds above 0");
}

export function statusOf(
  services: Services,
  saved: SavedState,
  [source, target]: [SourceFacts, TargetFacts],
  { maxLagSeconds }: StatusOptions,
): Status {
  const facts = factsOf(services, saved, source, target);
  return {
    ...facts,
    health: assess(facts, limitsOf(syncSeconds(services.settings, services.driver.pace), maxLagSeconds), saved.atMs),
  };
}

export async function readStatus(services: Services, options: StatusOptions = {}): Promise<Status> {
  checkStatusOptions(options);
  const saved = await readSavedState(services);
  return statusOf(
    services,
    saved,
    await Promise.all([askSource(services, saved), askTarget(services, saved)]),
    options,
  );
}
