import type { LeftOut, TableReading } from "../../core/catalog/catalog.ts";
import type { Reading } from "../../core/catalog/observe.ts";
import { namesOfNoTable, selectTables } from "../../core/catalog/selection.ts";
import { seemsMeantFor, withholdsColumns } from "../../core/settings/overrides.ts";
import type { Settings } from "../../core/settings/settings.ts";
import { isNegated, parseTableName, qualified } from "../../core/settings/table-names.ts";
import type { Session } from "../connection/session.ts";
import { type Publication, readPublication } from "../replication/publication.ts";
import { parseSnapshot, type Snapshot } from "../replication/snapshot.ts";
import { COLUMNS, type ColumnRow, RELATIONS, type RelationRow } from "./queries.ts";
import { distributedTables, listRelations, type Relation } from "./selection.ts";
import { toReading } from "./table-reading.ts";
import { Types } from "./types.ts";

export interface CatalogReading extends Reading {
  snapshot: Snapshot;
  publication: Publication | undefined;
  /** Tables that could be replicated, but are not in the publication. */
  unpublished: (TableReading & { owned: boolean })[];
  /** Entries of the `tables` setting that name no table. */
  unmatched: string[];
}

const SERVER = `SELECT pg_current_snapshot()::text AS snapshot, current_setting('server_version_num')::int AS version,
  to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL AS "hasCitus"`;

/** An exception in `tables` that names no table must not let a table of nearly that name through. */
function whyHeldBack(table: Relation, strayExceptions: string[]): Omit<LeftOut, "table"> | undefined {
  const meant = strayExceptions.find((name) => seemsMeantFor(name, table));
  if (!meant) return undefined;
  return {
    reason: `"!${meant}" in \`tables\` matches no table, and seems meant for this one`,
    fix: "Correct that entry, or remove it.",
  };
}

/** Reads the selected tables under one snapshot, and takes no lock on any of them. */
export async function readCatalog(session: Session, settings: Settings): Promise<CatalogReading> {
  await session.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  const { snapshot, version, hasCitus } = await session.one<{ snapshot: string; version: number; hasCitus: boolean }>(
    SERVER,
  );
  const publication = await readPublication(session, settings.name);
  const all = await listRelations(session);
  const { tables, others, unmatched, negated } = selectTables(all, settings.tables);
  const oids = tables.map((table) => table.oid);
  const relations = Map.groupBy(await session.query<RelationRow>(RELATIONS, [oids]), (row) => row.root);
  const columns = await session.query<ColumnRow>(COLUMNS, [oids]);
  const types = await Types.read(
    session,
    columns.map((column) => column.typeOid),
  );
  const distributed = hasCitus ? await distributedTables(session) : new Set<number>();
  await session.query("COMMIT");

  const columnsOf = Map.groupBy(columns, (row) => row.table);
  const exceptions = settings.tables.filter(isNegated).map((entry) => entry.trim().slice(1));
  const strayExceptions = namesOfNoTable(exceptions, all);
  const withholding = Object.entries(settings.overrides).flatMap(([key, override]) =>
    withholdsColumns(override) ? [key] : [],
  );
  const strayOverrides = namesOfNoTable(withholding, all);
  const reads = tables.map((table) => {
    const rows = { relations: relations.get(table.oid) ?? [], columns: columnsOf.get(table.oid) ?? [] };
    return {
      table,
      read: whyHeldBack(table, strayExceptions) ?? toReading(table, rows, { types, publication, version }),
    };
  });
  const accountedFor = new Set(reads.flatMap(({ table, read }) => ("reason" in read ? [] : table.oid))).union(negated);
  const missingRowsOf = ({ oid, children }: Relation): string | undefined => {
    if (distributed.has(oid)) return "Citus keeps its rows in shards, which are not replicated";
    const child = children.find((each) => !accountedFor.has(each));
    const named = child && all.find((relation) => relation.oid === child);
    return named
      ? `tables that inherit from it, such as ${qualified(named)}, are left out or not selected, so their rows are not replicated`
      : undefined;
  };

  const reading: CatalogReading = {
    snapshot: parseSnapshot(snapshot),
    publication,
    unmatched,
    tables: [],
    leftOut: others.map((other) => ({
      table: qualified(other),
      reason: `it is a ${other.kind}`,
      fix: "Take it out of `tables`.",
    })),
    unpublished: [],
  };
  for (const { table, read } of reads) {
    if ("reason" in read) {
      reading.leftOut.push({ table: qualified(table), ...read });
      continue;
    }
    const misnamedAs = strayOverrides.filter((key) => seemsMeantFor(key, table)).map(parseTableName);
    const whole = { ...read, missingRows: missingRowsOf(table), misnamedAs };
    if (publication?.members.has(table.oid)) reading.tables.push(whole);
    else reading.unpublished.push({ ...whole, owned: table.owned });
  }
  const tracked = new Set(reading.tables.map(({ oid }) => oid));
  return { ...reading, untracked: new Set(all.map(({ oid }) => oid)).difference(tracked) };
}
