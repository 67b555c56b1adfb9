// Turns the catalog's rows for one table into its snapshot, with the bounds of its partitions.
import type { Bound, Bounded, ListBound, RangeBound } from "../../engine/catalog/bounds.ts";
import type { ColumnSnapshot, Obstacle, PartitionSnapshot, TableSnapshot } from "../../engine/catalog/catalog.ts";
import { qualified } from "../../settings/table-names.ts";
import { quoteName } from "../connection/session.ts";
import type { Publication, Publications } from "../replication/publication.ts";
import type { ColumnRow, RelationRow } from "./queries.ts";
import { chooseRoute, findKey, type Route, type RoutingContext, whyUnpublishable } from "./route.ts";
import type { Relation } from "./selection.ts";
import type { Types } from "./types.ts";

/** ClickHouse sorts these as Postgres does. */
const ORDERED = new Set(["int2", "int4", "int8", "date", "timestamp", "timestamptz"]);

/** Two values of these are equal only if they are spelled alike. */
const DISTINCT = ORDERED.union(new Set(["text", "varchar", "enum", "bool", "uuid"]));

const BOOLEANS: Record<string, string> = { true: "t", false: "f" };

/** The lists in brackets, as in `FOR VALUES FROM ('a', 1) TO (MAXVALUE, 2)`. */
function valueLists(bound: string): (string | null)[][] {
  const lists: (string | null)[][] = [];
  let list: (string | null)[] | undefined;
  for (const [token, text] of bound.matchAll(/'((?:[^']|'')*)'|[()]|[^\s,()]+/g)) {
    if (token === "(") {
      list = [];
      lists.push(list);
    } else if (token === ")") list = undefined;
    else list?.push(token === "NULL" ? null : (text?.replaceAll("''", "'") ?? BOOLEANS[token] ?? token));
  }
  return lists;
}

function plainBound(bound: string, columns: (ColumnSnapshot | undefined)[]): RangeBound | ListBound | undefined {
  const attnumsIf = (bases: Set<string>): number[] =>
    columns.flatMap((column) => (column && !column.type.delimiter && bases.has(column.type.base) ? column.attnum : []));
  const lists = valueLists(bound);
  const [first = [], second = []] = lists.map((list) => list.filter((value) => value !== null));
  const [column] = attnumsIf(DISTINCT);
  const ordered = attnumsIf(ORDERED);
  if (bound.startsWith("FOR VALUES IN") && column)
    return { kind: "list", column, values: first, ...(lists[0]?.includes(null) && { withNull: true }) };
  if (bound.startsWith("FOR VALUES FROM") && ordered.length === columns.length)
    return { kind: "range", columns: ordered, from: first, to: second };
  return undefined;
}

/** Gives the bounds of any relation in one table's tree of partitions. `columns` are those of its root. */
function boundsIn(tree: RelationRow[], columns: ColumnSnapshot[]): (relation: RelationRow) => Bounded {
  const byOid = new Map(tree.map((relation) => [relation.oid, relation]));
  const children = Map.groupBy(tree, ({ parent }) => parent);
  const byName = new Map(columns.map((column) => [column.name, column]));

  function ownBound({ bound }: RelationRow, parent: RelationRow): Bound | undefined {
    const key = parent.partitionKey.map((name) => (name === null ? undefined : byName.get(name)));
    if (bound !== "DEFAULT") return plainBound(bound, key);
    const others = children.get(parent.oid)?.filter((sibling) => sibling.bound !== "DEFAULT") ?? [];
    const siblings = others.flatMap((sibling) => plainBound(sibling.bound, key) ?? []);
    return siblings.length === others.length ? { kind: "default", siblings } : undefined;
  }

  return function boundsOf(relation): Bounded {
    const parent = byOid.get(relation.parent);
    if (!parent) return { bounds: [], exact: true };
    const above = boundsOf(parent);
    const own = ownBound(relation, parent);
    return own ? { bounds: [...above.bounds, own], exact: above.exact } : { ...above, exact: false };
  };
}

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
