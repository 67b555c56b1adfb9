// Every later release must read what this one stores. So this fails whenever a stored schema changes.
//
// - If the format has been released, raise STATE_FORMAT, add a migration to packages/state/migrations, and give
//   test/formats a pipe of the released format. The new format gets a new snapshot. Keep the old ones.
// - If it has not, change it freely, and see that the migration to it still gives what the schema asks for.
//
// Then write the snapshot: npm run test:unit -- stored-schemas --update
import { expect, test } from "vitest";
import * as z from "zod/mini";
import { ERRORS } from "../../packages/common/errors.ts";
import { storedScan } from "../../packages/engine/backfill/scan.ts";
import { catalogOverview, sourceTable, sourceTableSummary } from "../../packages/engine/catalog/catalog.ts";
import * as checkpoints from "../../packages/engine/stream/checkpoints.ts";
import { backfillProgress } from "../../packages/engine/table/backfill.ts";
import { tableState, tableSummary } from "../../packages/engine/table/table-state.ts";
import { additionsState } from "../../packages/features/additions/additions.ts";
import { repairOrder, repairState } from "../../packages/features/audit/repair.ts";
import { AUDIT } from "../../packages/features/audit/state.ts";
import { droppedState } from "../../packages/features/dropped-columns/dropped-columns.ts";
import { erasureState } from "../../packages/features/erasure/erasure.ts";
import { historyState } from "../../packages/features/history/state.ts";
import { retentionState } from "../../packages/features/retention/ranges.ts";
import { counted } from "../../packages/modes/reload/counters.ts";
import { duplicates, reloadState } from "../../packages/modes/reload/reloads.ts";
import { loadCheckpoint } from "../../packages/modes/reload/snapshot-copy.ts";
import { JOURNAL } from "../../packages/state/journal.ts";
import { STATE_FORMAT } from "../../packages/state/migrations/migrate.ts";
import { storedHeader } from "../../packages/state/segments.ts";

const { control, pollerCheckpoint, syncCheckpoint, followedCatalog, lastError } = checkpoints;

const SCHEMAS = {
  control,
  pollerCheckpoint,
  catalogOverview,
  sourceTable,
  sourceTableSummary,
  syncCheckpoint,
  followedCatalog,
  tableState,
  tableSummary,
  backfillProgress,
  lastError,
  storedHeader,
  ...JOURNAL,
  // What modes and features keep in the fields that the engine leaves open.
  additions: additionsState.schema,
  droppedColumns: droppedState.schema,
  erasure: erasureState.schema,
  history: historyState.schema,
  retention: retentionState.schema,
  reload: reloadState.schema,
  storedScan,
  loadCheckpoint,
  duplicates,
  counted,
  repairs: repairState.schema,
  repairOrder,
  auditHead: AUDIT.head,
  auditOverview: AUDIT.overview,
  auditEntry: AUDIT.entry,
  auditSummary: AUDIT.summary,
};

/** One line for each place in a JSON Schema, so that a change shows as a few lines that say where it is. */
function linesOf({ type, properties, required = [], items, additionalProperties, oneOf, anyOf, ...rest }, path) {
  const { $schema: _, ...rules } = rest;
  // Error codes come with most releases, and one more needs no migration.
  if (rules.enum?.length === Object.keys(ERRORS).length) rules.enum = "error codes";
  const branches = oneOf ?? anyOf;
  if (branches)
    return branches.flatMap((branch, place) => linesOf(branch, `${path}<${branch.properties?.kind?.const ?? place}>`));
  const inner = [
    ...Object.entries(properties ?? {}).flatMap(([name, each]) =>
      linesOf(each, `${path}.${name}${required.includes(name) ? "" : "?"}`),
    ),
    ...(items ? linesOf(items, `${path}[]`) : []),
    ...(additionalProperties ? linesOf(additionalProperties, `${path}.*`) : []),
  ];
  const own = Object.keys(rules).length > 0 ? ` ${JSON.stringify(rules)}` : "";
  return inner.length > 0 && !own ? inner : [`${path}: ${type ?? "any"}${own}`, ...inner];
}

test("no stored schema changes without a new format", async () => {
  const lines = Object.entries(SCHEMAS).flatMap(([name, schema]) => linesOf(z.toJSONSchema(schema), name));
  await expect(`${lines.join("\n")}\n`).toMatchFileSnapshot(`../formats/schemas-${STATE_FORMAT}.txt`);
});
