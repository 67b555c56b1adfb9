import type { Bounded } from "../../engine/catalog/bounds.ts";
import type { ColumnSnapshot, Obstacle, PartitionSnapshot, TableSnapshot } from "../../engine/catalog/catalog.ts";
import { qualified } from "../../settings/table-names.ts";
import { quoteName } from "../connection/session.ts";
import type { Publication, Publications } from "../replication/publication.ts";
import { findKey } from "./keys.ts";
import { boundsIn } from "./partition-bounds.ts";
import type { ColumnRow, RelationRow } from "./queries.ts";
import type { Route, RoutingContext } from "./route.ts";
import { chooseRoute, whyUnpublishable } from "./route.ts";
import type { Relation } from "./selection.ts";
import type { Types } from "./types.ts";

/** The one element of an array's text. Going through JSON would corrupt jsonb values such as 'null'. */
function onlyElement(array: string): string {
  const element = array.slice(1, -1);
  return element.startsWith('"') ? element.slice(1, -1).replace(/\\(.)/gs, "$1") : element;
}

function toPartition(relation: RelationRow, attnums: Map<string, number>, bounded: Bounded): PartitionSnapshot {
  const stored = Object.entries(relation.stored).flatMap(([name, array]) =>
    attnums.has(name) ? [[attnums.get(name), onlyElement(array)]] : [],
  );
  const { oid, filenode, link } = relation;
  return { oid, name: qualified(relation), filenode, link, ...bounded, stored: Object.fromEntries(stored) };
}

/** A selected relation, with the catalog's rows for it. */
type Found = Relation & { relations: RelationRow[]; columns: ColumnRow[]; namedInFull: boolean };

/** Turns the catalog's rows for one table into its snapshot, or says what keeps it from being replicated. */
export function toSnapshot(
  { oid, schema, name, partitioned, owned, namedInFull, relations, columns: rows }: Found,
  { types, ...server }: { types: Types; publications: Publications; version: number },
  context: RoutingContext,
): { through: Route["through"]; snapshot: Omit<TableSnapshot, "misnamedAs"> } | Obstacle {
  const root = relations.find((relation) => relation.oid === oid) as RelationRow;
  const partitions = relations.filter((relation) => relation.kind !== "p");
  const generatedIn = (publication: Publication | undefined): string[] => {
    // From 18 on, a column list decides for itself whether a stored generated column is sent.
    const hasList = Boolean(publication?.members.get(oid)?.columns);
    const sendsStored = server.version >= 180000 && (hasList || (publication?.generated ?? true));
    return rows.flatMap((row) => (row.generated === "" || (row.generated === "s" && sendsStored) ? [] : [row.name]));
  };
  const candidate = {
    root,
    owned,
    namedInFull,
    unpublishable: whyUnpublishable(root, partitions),
    key: findKey(root, partitions, generatedIn(server.publications.main), server.version),
  };
  const route = chooseRoute(candidate, partitions, server.publications, context);
  if ("reason" in route) return route;
  const { through, mode, drawback, key = { id: 0, columns: [] as string[] } } = route;
  const publication = through === "none" ? undefined : server.publications[through];
  const member = publication?.members.get(oid);
  const isListed = ({ attnum }: ColumnRow): boolean => member?.columns?.includes(attnum) ?? true;
  const generated = generatedIn(publication);
  const unlisted = rows.find((row) => key.columns.includes(row.name) && !isListed(row));
  if (unlisted)
    return {
      reason: `the publication's column list lacks its key column ${unlisted.name}`,
      fix: "Add it to that list.",
      unpublished: true,
    };
  if (publication && partitioned && !publication.viaRoot) {
    const fix = `ALTER PUBLICATION ${quoteName(publication.name)} SET (publish_via_partition_root = true);`;
    return { reason: "the publication sends partitions under their own names", fix, unpublished: true };
  }

  const columns = rows
    .filter((row) => !generated.includes(row.name))
    .map((row): ColumnSnapshot => {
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
        labels: !route.key || key.columns.includes(name) ? types.labels(typeOid) : undefined,
        unpublished: isListed(row) ? undefined : true,
      };
    });
  const attnums = new Map(columns.map((column) => [column.name, column.attnum]));
  const boundsOf = boundsIn(relations, columns);
  const snapshot = {
    oid,
    schema,
    name,
    partitioned,
    columns,
    generated,
    lastAttnum: root.lastAttnum,
    key: key.columns.map((column) => attnums.get(column) as number),
    mode,
    drawback,
    keyId: key.id,
    membership: member?.token ?? "",
    schemaLink: member?.schemaLink ?? undefined,
    publication: { xmin: publication?.xmin ?? "", owner: publication?.owner },
    filtered: member?.filtered ?? false,
    listed: member?.listed ?? false,
    partitions: partitions.map((each) => toPartition(each, attnums, boundsOf(each))),
  };
  return { through, snapshot };
}
