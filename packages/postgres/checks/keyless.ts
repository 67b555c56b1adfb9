import { toProblem } from "../../common/errors.ts";
import { type Finding, someNames, tableProblem } from "../../common/finding.ts";
import type { TableSnapshot } from "../../engine/catalog/catalog.ts";
import { tooLargeForSnapshot } from "../../modes/reload/state.ts";
import { qualified } from "../../settings/table-names.ts";
import type { Session } from "../connection/session.ts";
import { tableBytes } from "../scan/tables.ts";

const UNCOUNTED: Finding = {
  level: "warning",
  message: "track_counts is off, so the tables with no key are reloaded as often as their budget allows",
  fix: "TimeSlice track_counts on. Autovacuum needs it too.",
};

/** `limit` is the most bytes that one snapshot can cover. */
export async function keylessFindings(session: Session, all: TableSnapshot[], limit: number): Promise<Finding[]> {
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
