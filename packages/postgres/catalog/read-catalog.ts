import type { LeafReading, LeftOut, TableReading } from "../../core/catalog/catalog.ts";
import type { Reading } from "../../core/catalog/observe.ts";
import type { Settings } from "../../core/settings/settings.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { quoteName, type Session } from "../connection/session.ts";
import { alterPublicationSql, type Publication, readPublication } from "../replication/publication.ts";
import { parseSnapshot, type Snapshot } from "../replication/snapshot.ts";
import { findKey } from "./keys.ts";
import { COLUMNS, type ColumnRow, RELATIONS, type RelationRow } from "./queries.ts";
import { type SelectedTable, selectTables } from "./selection.ts";
import { Types } from "./types.ts";

export interface CatalogReading extends Reading {
  snapshot: Snapshot;
  publication: Publication | undefined;
  /** Tables that could be replicated, but are not in the publication. */
  unpublished: (TableReading & { owned: boolean })[];
  /** Entries of the `tables` setting that select nothing. */
  unmatched: string[];
}

/** The one element of an array's text. Going through JSON would corrupt jsonb values such as 'null'. */
function onlyElement(array: string): string {
  const element = array.slice(1, -1);
  return element.startsWith('"') ? element.slice(1, -1).replace(/\\(.)/gs, "$1") : element;
}

function toLeaf(relation: RelationRow, attnums: Map<string, number>): LeafReading {
  const stored = Object.entries(relation.stored).flatMap(([name, array]) =>
    attnums.has(name) ? [[attnums.get(name), onlyElement(array)]] : [],
  );
  const { oid, filenode, link } = relation;
  return { oid, name: qualified(relation), filenode, link, stored: Object.fromEntries(stored) };
}

function toReading(
  { oid, schema, name, partitioned }: SelectedTable,
  relations: RelationRow[],
  rows: ColumnRow[],
  types: Types,
  publication: Publication | undefined,
  version: number,
): TableReading | LeftOut {
  const table = qualified({ schema, name });
  const root = relations.find((relation) => relation.oid === oid) as RelationRow;
  const leaves = relations.filter((relation) => relation.kind !== "p");
  const isSent = (row: ColumnRow): boolean =>
    row.generated === "" || (row.generated === "s" && (publication?.generated ?? version >= 180000));
  const generated = rows.filter((row) => !isSent(row)).map((row) => row.name);
  const key = findKey(root, leaves, generated, version);
  if ("reason" in key) return { table, ...key };

  const member = publication?.members.get(oid);
  if (publication && member?.filtered) {
    const fix = `${alterPublicationSql(publication.name, "DROP", root)} ${alterPublicationSql(publication.name, "ADD", root)}`;
    return { table, reason: "the publication filters its rows or columns", fix };
  }
  if (publication && partitioned && !publication.viaRoot) {
    const fix = `ALTER PUBLICATION ${quoteName(publication.name)} SET (publish_via_partition_root = true);`;
    return { table, reason: "the publication sends partitions under their own names", fix };
  }
  const columns = rows.filter(isSent).map(({ attnum, name, typeOid, typmod, typeName, notNull, xmin }) => ({
    attnum,
    name,
    typeOid,
    typeName,
    notNull,
    xmin,
    type: types.valueType(typeOid, typmod),
    typeFingerprints: types.typeFingerprints(typeOid),
    labels: key.columns.includes(name) ? types.labels(typeOid) : undefined,
  }));
  const attnums = new Map(columns.map((column) => [column.name, column.attnum]));
  return {
    oid,
    schema,
    name,
    partitioned,
    columns,
    generated,
    lastAttnum: root.lastAttnum,
    key: key.columns.map((column) => attnums.get(column) as number),
    keyId: key.id,
    membership: member?.token ?? "",
    listed: member?.listed ?? false,
    leaves: leaves.map((leaf) => toLeaf(leaf, attnums)),
  };
}

/** Reads the selected tables under one snapshot, and takes no lock on any of them. */
export async function readCatalog(session: Session, settings: Settings): Promise<CatalogReading> {
  await session.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  const { snapshot, version } = await session.one<{ snapshot: string; version: number }>(
    "SELECT pg_current_snapshot()::text AS snapshot, current_setting('server_version_num')::int AS version",
  );
  const publication = await readPublication(session, settings.name);
  const { tables, unmatched } = await selectTables(session, settings.tables);
  const oids = tables.map((table) => table.oid);
  const relations = Map.groupBy(await session.query<RelationRow>(RELATIONS, [oids]), (row) => row.root);
  const columns = await session.query<ColumnRow>(COLUMNS, [oids]);
  const types = await Types.read(
    session,
    columns.map((column) => column.typeOid),
  );
  await session.query("COMMIT");

  const columnsOf = Map.groupBy(columns, (row) => row.table);
  const reading: CatalogReading = {
    snapshot: parseSnapshot(snapshot),
    publication,
    unmatched,
    tables: [],
    leftOut: [],
    unpublished: [],
  };
  for (const table of tables) {
    const read = toReading(
      table,
      relations.get(table.oid) ?? [],
      columnsOf.get(table.oid) ?? [],
      types,
      publication,
      version,
    );
    if ("reason" in read) reading.leftOut.push(read);
    else if (read.membership) reading.tables.push(read);
    else reading.unpublished.push({ ...read, owned: table.owned });
  }
  return reading;
}
