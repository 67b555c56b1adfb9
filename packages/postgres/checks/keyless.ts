import type { TableReading } from "../../core/catalog/catalog.ts";
import { toProblem } from "../../core/errors.ts";
import { type Finding, someNames, tableProblem } from "../../core/finding.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { tooLargeForSnapshot } from "../../core/table/keyless.ts";
import type { Session } from "../connection/session.ts";
import { tableBytes } from "../scan/tables.ts";

const UNCOUNTED: Finding = {
  level: "warning",
  message: "track_counts is off, so the tables with no key are reloaded as often as their budget allows",
  fix: "Turn track_counts on. Autovacuum needs it too.",
};

/** `limit` is the most bytes that one snapshot can cover. */
export async function keylessFindings(session: Session, all: TableReading[], limit: number): Promise<Finding[]> {
  const tables = all.filter(({ keyless }) => keyless);
  if (tables.length === 0) return [];
  const findings: Finding[] = [{ level: "ok", message: `Replicated with no key: ${someNames(tables.map(qualified))}` }];
  const { counts } = await session.one<{ counts: boolean }>("SELECT current_setting('track_counts')::bool AS counts");
  if (!counts) findings.push(UNCOUNTED);
  for (const table of tables) {
    const bytes = await tableBytes(session, table.oid);
    if (bytes > limit) findings.push(tableProblem(toProblem(tooLargeForSnapshot(qualified(table), bytes, limit))));
  }
  return findings;
}
