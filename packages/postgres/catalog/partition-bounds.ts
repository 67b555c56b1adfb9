import type { Bound, Bounded, ListBound, RangeBound } from "../../engine/catalog/bounds.ts";
import type { ColumnSnapshot } from "../../engine/catalog/catalog.ts";
import type { RelationRow } from "./queries.ts";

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
  const [[column], ordered] = [attnumsIf(DISTINCT), attnumsIf(ORDERED)];
  if (bound.startsWith("FOR VALUES IN") && column)
    return { kind: "list", column, values: first, ...(lists[0]?.includes(null) && { withNull: true }) };
  if (bound.startsWith("FOR VALUES FROM") && ordered.length === columns.length)
    return { kind: "range", columns: ordered, from: first, to: second };
  return undefined;
}

/** Gives the bounds of any relation in one table's tree of partitions. `columns` are those of its root. */
export function boundsIn(tree: RelationRow[], columns: ColumnSnapshot[]): (relation: RelationRow) => Bounded {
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
    const [above, own] = [boundsOf(parent), ownBound(relation, parent)];
    return own ? { bounds: [...above.bounds, own], exact: above.exact } : { ...above, exact: false };
  };
}
