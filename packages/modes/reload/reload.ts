// The mode of a table that no publication can hold: a materialized view, or an unlogged table. Nothing of it is streamed,
// and any change reloads it. The append mode builds on this one.

import { toProblem } from "../../common/errors.ts";
import { type Finding, someNames, tableProblem } from "../../common/finding.ts";
import { hasKey, type SourceTable } from "../../engine/catalog/catalog.ts";
import type { Mode } from "../../engine/extensions.ts";
import { type Resources, TUNING } from "../../engine/resources.ts";
import { tooLargeForSnapshot } from "../../postgres/scan/scans.ts";
import { tableBytes } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import { countersMoved, readCounters } from "./counters.ts";
import { DROP_DUPLICATES, reloadLifecycle } from "./reloads.ts";
import { copyAtOnce, dropDuplicates } from "./snapshot-copy.ts";

const UNCOUNTED: Finding = {
  level: "warning",
  message: "track_counts is off, so the tables with no key are reloaded as often as their budget allows",
  fix: "Turn track_counts on. Autovacuum needs it too.",
};

async function checkReloads({ source, tuning }: Resources, all: SourceTable[]): Promise<Finding[]> {
  const tables = all.filter((table) => !hasKey(table));
  if (tables.length === 0) return [];
  const findings: Finding[] = [{ level: "ok", message: `Replicated with no key: ${someNames(tables.map(qualified))}` }];
  await source.session(async (session) => {
    const { counts } = await session.one<{ counts: boolean }>("SELECT current_setting('track_counts')::bool AS counts");
    if (!counts) findings.push(UNCOUNTED);
    for (const table of tables) {
      const bytes = await tableBytes(session, table.oid);
      if (bytes > tuning.snapshotBytes)
        findings.push(tableProblem(toProblem(tooLargeForSnapshot(qualified(table), bytes, tuning.snapshotBytes))));
    }
  });
  return findings;
}

/** All that the two modes for tables with no key have in common. */
export const reloading = {
  ...reloadLifecycle,
  replacesRows: false,
  lateMs: TUNING.countersLateMs,
  copy: copyAtOnce,
  tasks: { [DROP_DUPLICATES]: dropDuplicates },
} satisfies Partial<Mode>;

export const reloadMode: Mode = {
  ...reloading,
  name: "reload",
  isStreamed: false,

  claim({ unpublishable, namedInFull }, _, settings) {
    if (!unpublishable || !namedInFull || settings.keyless !== "replicate") return undefined;
    const { reason, fix, notATable } = unpublishable;
    return { through: "none", drawback: { reason, fix: notATable ? undefined : fix } };
  },
  readEvidence: (session, tables) => readCounters(session, tables, true),
  // A refresh or a TRUNCATE gives it a new file, and is not counted.
  hasUnstreamedChange(before, now) {
    const files = new Map(before.partitions.map(({ oid, filenode }) => [oid, filenode]));
    return countersMoved(before, now) || now.partitions.some(({ oid, filenode }) => filenode !== files.get(oid));
  },

  // The stream can hold changes from when the table was still published. They are dropped, since leaving the
  // publication has the table copied again anyway.
  write: async () => ({ unfit: {} }),
  checkSource: checkReloads,
};
