import type { ColumnReading, LeafReading, LeftOut, TableReading } from "../../core/catalog/catalog.ts";
import { qualified } from "../../core/settings/table-names.ts";
import type { Bounded } from "../../core/table/bounds.ts";
import { quoteName } from "../connection/session.ts";
import type { Publication } from "../replication/publication.ts";
import { findKey } from "./keys.ts";
import { boundsIn } from "./partition-bounds.ts";
import type { ColumnRow, RelationRow } from "./queries.ts";
import type { Relation } from "./selection.ts";
import type { Types } from "./types.ts";

/** The one element of an array's text. Going through JSON would corrupt jsonb values such as 'null'. */
function onlyElement(array: string): string {
  const element = array.slice(1, -1);
  return element.startsWith('"') ? element.slice(1, -1).replace(/\\(.)/gs, "$1") : element;
}

function toLeaf(relation: RelationRow, attnums: Map<string, number>, bounded: Bounded): LeafReading {
  const stored = Object.entries(relation.stored).flatMap(([name, array]) =>
    attnums.has(name) ? [[attnums.get(name), onlyElement(array)]] : [],
  );
  const { oid, filenode, link } = relation;
  return { oid, name: qualified(relation), filenode, link, ...bounded, stored: Object.fromEntries(stored) };
}

/** Turns the catalog's rows for one table into its reading, or says what keeps it from being replicated. */
export function toReading(
  { oid, schema, name, partitioned }: Relation,
  { relations, columns: rows }: { relations: RelationRow[]; columns: ColumnRow[] },
  { types, publication, version }: { types: Types; publication: Publication | undefined; version: number },
): Omit<TableReading, "misnamedAs"> | Omit<LeftOut, "table"> {
  const root = relations.find((relation) => relation.oid === oid) as RelationRow;
  const leaves = relations.filter((relation) => relation.kind !== "p");
  const member = publication?.members.get(oid);
  const isListed = ({ attnum }: ColumnRow): boolean => member?.columns?.includes(attnum) ?? true;
  // From 18 on, a column list decides for itself whether a stored generated column is sent.
  const sendsStored = version >= 180000 && (member?.columns ? true : (publication?.generated ?? true));
  const canBeSent = (row: ColumnRow): boolean => row.generated === "" || (row.generated === "s" && sendsStored);
  const generated = rows.filter((row) => !canBeSent(row)).map((row) => row.name);
  const key = findKey(root, leaves, generated, version);
  if ("reason" in key) return key;
  const unlisted = rows.find((row) => key.columns.includes(row.name) && !isListed(row));
  if (unlisted)
    return {
      reason: `the publication's column list lacks its key column ${unlisted.name}`,
      fix: "Add it to that list.",
    };
  if (publication && partitioned && !publication.viaRoot) {
    const fix = `ALTER PUBLICATION ${quoteName(publication.name)} SET (publish_via_partition_root = true);`;
    return { reason: "the publication sends partitions under their own names", fix };
  }

  const columns = rows.filter(canBeSent).map((row): ColumnReading => {
    const { attnum, name, typeOid, typmod, typeName, notNull, xmin } = row;
    return {
      attnum,
      name,
      typeOid,
      typeName,
      notNull,
      xmin,
      type: types.valueType(typeOid, typmod),
      typeFingerprints: types.typeFingerprints(typeOid),
      labels: key.columns.includes(name) ? types.labels(typeOid) : undefined,
      unpublished: isListed(row) ? undefined : true,
    };
  });
  const attnums = new Map(columns.map((column) => [column.name, column.attnum]));
  const boundsOf = boundsIn(relations, columns);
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
    schemaLink: member?.schemaLink ?? undefined,
    publication: { xmin: publication?.xmin ?? "", owner: publication?.owner },
    filtered: member?.filtered ?? false,
    listed: member?.listed ?? false,
    leaves: leaves.map((leaf) => toLeaf(leaf, attnums, boundsOf(leaf))),
  };
}
