// Settings for `hash` that cannot work are refused whole. Once stored, they could be undone only by lifting them.

import { toProblem } from "../../common/errors.ts";
import { type Finding, problemFinding } from "../../common/finding.ts";
import { missingKey } from "../../common/hash-key.ts";
import { isWithheld, type SourceTable } from "../../engine/catalog/catalog.ts";
import { selectTables } from "../../engine/catalog/selection.ts";
import type { Resources } from "../../engine/resources.ts";
import { hashedKeyColumn } from "../../engine/table/wanted-layout.ts";
import { hashesColumns, Overrides } from "../../settings/overrides.ts";
import type { Settings } from "../../settings/schema.ts";
import { matchesName } from "../../settings/table-names.ts";

/** Throws if new settings would hash a key column of one of the pipe's tables. */
export function refuseHashedKeys(settings: Settings, entries: SourceTable[]): void {
  const overrides = new Overrides(settings.overrides);
  const present = entries.filter(({ absent }) => !absent);
  const { selected } = selectTables(
    present.map((table) => ({ ...table, kind: "table" as const, ancestors: [], secondary: false })),
    settings.tables,
  );
  for (const table of selected) {
    const { hash = [] } = overrides.rulesFor(table, table.formerNames);
    const hashed = table.columns
      .filter((column) => table.key.includes(column.attnum) && !isWithheld(column))
      .find(({ name }) => hash.some((pattern) => matchesName(pattern, name)));
    if (hashed) throw hashedKeyColumn(table, hashed.name);
  }
}

/** Each of these findings stops `setup`. A rule that a table has only borrowed pauses that table alone. */
export async function checkHashing({ settings, hashKey }: Resources, tables: SourceTable[]): Promise<Finding[]> {
  const errors = tables.flatMap((table) =>
    table.columns
      .filter(({ attnum, hashedWith, borrowed }) => hashedWith && !borrowed && table.key.includes(attnum))
      .map(({ name }) => hashedKeyColumn(table, name)),
  );
  if (hashesColumns(settings) && !hashKey) errors.push(missingKey());
  return errors.map((error) => problemFinding(toProblem(error)));
}
