import type { LeftOut, TableReading } from "../../core/catalog/catalog.ts";
import { hasCode, type Problem } from "../../core/errors.ts";
import { qualified, type TableName } from "../../core/settings/table-names.ts";
import type { CatalogReading } from "../../postgres/catalog/read-catalog.ts";
import type { LockBudget } from "../../postgres/connection/lock-budget.ts";
import { alterPublicationSql, requireUsable } from "../../postgres/replication/publication.ts";
import type { Runtime } from "../runtime.ts";
import type { PollerLease } from "./progress.ts";

/** What the publication has shown, beside the last reading. */
export interface PublicationPast {
  /** As in `CatalogOverview`. */
  filtered: string[];
  /** By table, why Postgres has just refused to add it. */
  refusals?: Map<string, Problem>;
}

const namesOf = (table: TableReading): string[] => [qualified(table), ...table.leaves.map(({ name }) => name)];

/** A name counts as filtered until someone publishes a table of that name whole. */
export function filteredNames(before: string[], tables: TableReading[]): string[] {
  const whole = new Set(tables.flatMap((table) => (table.filtered ? [] : namesOf(table))));
  const names = new Set([...before, ...tables.flatMap((table) => (table.filtered ? namesOf(table) : []))]);
  return [...names.difference(whole)];
}

/**
 * Adds the tables that can be replicated, and drops the rest. It leaves alone what has or had a row filter or a column
 * list, which it could not put back. Returns the refusals, or undefined if there was nothing to try.
 */
export async function maintainPublication(
  { settings, telemetry }: Runtime,
  locks: LockBudget,
  lease: PollerLease,
  reading: CatalogReading,
): Promise<Map<string, Problem> | undefined> {
  const publication = requireUsable(reading.publication, settings.name);
  const wanted = new Set(reading.tables.map((table) => table.oid));
  const filtered = new Set(lease.overview?.filtered);
  const alterations: (readonly ["ADD" | "DROP", TableName])[] = [
    ...[...publication.members.values()]
      .filter((member) => member.listed && !member.filtered && !wanted.has(member.oid))
      .map((member) => ["DROP", member] as const),
    ...reading.unpublished
      .filter((table) => table.owned && !namesOf(table).some((name) => filtered.has(name)))
      .map((table) => ["ADD", table] as const),
  ];
  if (!publication.owned || alterations.length === 0) return undefined;
  await lease.confirm();
  const refusals = new Map<string, Problem>();
  for (const [verb, table] of alterations) {
    try {
      await locks.session((session) => session.query(alterPublicationSql(settings.name, verb, table)));
    } catch (error) {
      if (!hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) throw error;
      refusals.set(qualified(table), error);
      telemetry.log("warn", `The publication could not be changed yet: ${error.message}`, { table: qualified(table) });
    }
  }
  return refusals;
}

export function leftOutOf(
  { leftOut, unpublished, publication }: CatalogReading,
  name: string,
  past?: PublicationPast,
): LeftOut[] {
  const filtered = new Set(past?.filtered);
  const waiting = unpublished.map((reading): LeftOut => {
    const [table, fix] = [qualified(reading), alterPublicationSql(name, "ADD", reading)];
    const refusal = past?.refusals?.get(table);
    if (namesOf(reading).some((each) => filtered.has(each))) {
      const reason = "it is not in the publication, which had a row filter or a column list for it";
      return { table, reason, fix: `${fix} -- with its filter, if it is to have one` };
    }
    if (refusal?.code === "POSTGRES_REJECTED")
      return { table, reason: `it could not be published. ${refusal.message}`, fix };
    if (reading.owned && publication?.owned !== false)
      return { table, reason: "a lock keeps it out of the publication for now", transient: true };
    return {
      table,
      reason: `it is not in the publication, and this role does not own ${reading.owned ? "the publication" : "it"}`,
      fix,
    };
  });
  return [...leftOut, ...waiting];
}
