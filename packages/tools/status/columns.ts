import { columnType } from "../../clickhouse/ddl/type-map.ts";
import type { SourceColumn } from "../../engine/catalog/catalog.ts";
import type { LayoutColumn } from "../../engine/table/layout.ts";
import { qualified } from "../../settings/table-names.ts";
import { notReplicated } from "../saved-state.ts";
import type { SavedState } from "./facts.ts";

/** One column, as each side has it. */
export interface ColumnStatus {
  name: string;
  /** Each is null if that side lacks the column. */
  postgresType: string | null;
  clickhouseType: string | null;
  isKey: boolean;
  /** A `pending` column is yet to be added. A `dropped` one is gone from Postgres, and ClickHouse keeps its values. */
  treatment: "replicated" | "withheld" | "hashed" | "pending" | "dropped";
  /** The column beside it that has the text of the values that do not fit. */
  exactColumn: string | null;
}

function treatmentOf(source: SourceColumn | undefined, stored: LayoutColumn | undefined): ColumnStatus["treatment"] {
  if (!source) return "dropped";
  if (source.excluded) return "withheld";
  if (source.hashedWith) return "hashed";
  return stored ? "replicated" : "pending";
}

/** By a table's name in Postgres. If a stopped table has that name too, it is the live one. */
export function columnsOf({ tables, poller }: SavedState, name: string): ColumnStatus[] {
  const named = tables.filter(({ source }) => qualified(source) === name);
  const table = named.find(({ stopped }) => !stopped) ?? named[0];
  if (!table) throw notReplicated(name);
  const entry = poller.entries.get(table.oid);
  const inSource = new Map(entry?.columns.map((column) => [column.attnum, column]));
  const inTarget = new Map(table.target?.layout.columns.map((column) => [column.attnum, column]));
  return [...new Set([...inSource.keys(), ...inTarget.keys()])]
    .sort((a, b) => a - b)
    .map((attnum) => {
      const [source, stored] = [inSource.get(attnum), inTarget.get(attnum)];
      return {
        name: source?.name ?? stored?.name ?? "",
        postgresType: source?.typeName ?? null,
        clickhouseType: stored ? columnType(stored) : null,
        isKey: entry?.key.includes(attnum) ?? false,
        treatment: treatmentOf(source, stored),
        exactColumn: stored?.exact ?? null,
      };
    });
}
