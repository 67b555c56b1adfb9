import { hasCode, type Problem } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { publicationChanges } from "../../postgres/catalog/membership.ts";
import type { CatalogReading } from "../../postgres/catalog/read-catalog.ts";
import type { LockBudget } from "../../postgres/connection/lock-budget.ts";
import { requireUsable } from "../../postgres/replication/publication.ts";
import type { Runtime } from "../runtime.ts";
import type { PollerLease } from "./progress.ts";

/** Returns the refusals, or undefined if there was nothing to try. */
export async function maintainPublications(
  { settings, telemetry }: Runtime,
  locks: LockBudget,
  lease: PollerLease,
  reading: CatalogReading,
): Promise<Map<string, Problem> | undefined> {
  requireUsable(reading.publications.main, settings.name);
  const changes = publicationChanges(reading, lease.overview?.filtered ?? []);
  if (changes.length === 0) return undefined;
  await lease.confirm();
  const refusals = new Map<string, Problem>();
  for (const { table, sql } of changes) {
    try {
      await locks.session((session) => session.query(sql));
    } catch (error) {
      if (!hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) throw error;
      refusals.set(qualified(table), error);
      telemetry.log("warn", `The publication could not be changed yet: ${error.message}`, { table: qualified(table) });
    }
  }
  return refusals;
}
