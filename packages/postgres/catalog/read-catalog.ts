import {
  type CatalogSnapshot,
  type LeftOut,
  leaveOut,
  type Obstacle,
  type TableSnapshot,
} from "../../engine/catalog/catalog.ts";
import { namesOfNoTable, selectTables } from "../../engine/catalog/selection.ts";
import { parseSnapshot, type TransactionSnapshot } from "../../engine/stream/transactions.ts";
import { seemsMeantFor } from "../../settings/overrides.ts";
import { isNegated, parseTableName, qualified } from "../../settings/table-names.ts";
import type { Session } from "../connection/session.ts";
import { type Publication, type Publications, readPublications } from "../replication/publication.ts";
import { COLUMNS, type ColumnRow, RELATIONS, type RelationRow } from "./queries.ts";
import type { Router, RoutingContext } from "./route.ts";
import { distributedTables, listRelations, type Relation } from "./selection.ts";
import { toSnapshot } from "./table-snapshot.ts";
import { Types } from "./types.ts";

/** A table that could be replicated, once it is in one of the pipe's publications. */
export type Unpublished = TableSnapshot & { owned: boolean; belongsIn: keyof Publications };

export interface PublishedCatalog extends CatalogSnapshot {
  snapshot: TransactionSnapshot;
  version: number;
  publications: Publications;
  /** By OID, the publication that each of `tables` is replicated through. */
  routes: Map<number, keyof Publications | "none">;
  unpublished: Unpublished[];
  /** Entries of the `tables` setting that name no table. */
  unmatched: string[];
  /** The selected tables that a publication names in its EXCEPT. */
  excepted: string[];
}

/** What the role is taken to own, in a database where it stands in for another. */
export type Ownership = Record<keyof Publications, boolean> & { table: (oid: number) => boolean };

const SERVER = `SELECT pg_current_snapshot()::text AS snapshot, current_setting('server_version_num')::int AS version,
  to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL AS "hasCitus"`;

/** An exception holds for a table's partitions too. */
const exceptedBy = ({ oid, ancestors }: Relation, publications: Publications): Publication | undefined =>
  Object.values(publications).find(({ exceptions }: Publication) =>
    [oid, ...ancestors].some((each) => exceptions.includes(each)),
  );

/** What keeps a selected relation out, whatever its columns and its keys. */
function whyHeldBack(table: Relation, publications: Publications, strayExceptions: string[]): Obstacle | undefined {
  if (table.kind === "view" || table.kind === "foreign table")
    return { reason: `it is a ${table.kind}`, fix: "Take it out of `tables`.", notATable: true };
  // Someone has withheld it on purpose, so no mode may bring it in by another way.
  const excepting = exceptedBy(table, publications);
  if (excepting)
    return {
      reason: `publication ${excepting.name} is for all tables except this one`,
      fix: "Leave it out of `tables` too, or take it off the publication's EXCEPT list.",
      unpublished: true,
    };
  // An exception in `tables` that names no table must not let a table of nearly that name through.
  const meant = strayExceptions.find((name) => seemsMeantFor(name, table));
  if (!meant) return undefined;
  return {
    reason: `"!${meant}" in \`tables\` matches no table, and seems meant for this one`,
    fix: "Correct that entry, or remove it.",
  };
}

export const namesOf = (table: TableSnapshot): string[] => [
  qualified(table),
  ...table.partitions.map(({ name }) => name),
];

const ONCE_FILTERED: Obstacle = {
  reason: "it had a row filter or a column list, and no publication can hold it now",
  fix: "Take it out of `tables`, or give it another name if it is to be replicated whole.",
};

async function withEvidence(session: Session, tables: TableSnapshot[], modes: Router[]): Promise<TableSnapshot[]> {
  const found = new Map<number, unknown>();
  for (const mode of modes) {
    const own = tables.filter((table) => table.mode === mode.name);
    if (own.length > 0) for (const entry of (await mode.readEvidence?.(session, own)) ?? []) found.set(...entry);
  }
  return tables.map((table) => (found.has(table.oid) ? { ...table, evidence: found.get(table.oid) } : table));
}

/**
 * Reads the selected tables under one snapshot, and takes no lock on any of them. `filtered` is as in
 * `CatalogOverview`.
 */
export async function readCatalog(
  session: Session,
  context: RoutingContext,
  filtered: string[] = [],
  ownership?: Ownership,
): Promise<PublishedCatalog> {
  const { settings, extensions } = context;
  await session.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  const { snapshot, version, hasCitus } = await session.one<{ snapshot: string; version: number; hasCitus: boolean }>(
    SERVER,
  );
  const publications = await readPublications(session, settings.name);
  const all = await listRelations(session);
  if (ownership) {
    for (const relation of all) relation.owned = ownership.table(relation.oid);
    for (const [kind, publication] of Object.entries(publications))
      publication.owned = ownership[kind as keyof Publications];
  }
  const { selected, namedInFull, unmatched, negated } = selectTables(all, settings.tables);
  const oids = selected.map((table) => table.oid);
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
  const strayOverrides = namesOfNoTable(Object.keys(settings.overrides), all);
  const server = { types, publications, version };
  const reads = selected.map((table) => {
    const rows = { relations: relations.get(table.oid) ?? [], columns: columnsOf.get(table.oid) ?? [] };
    const found = { ...table, ...rows, namedInFull: namedInFull.has(table.oid) };
    return { table, read: whyHeldBack(table, publications, strayExceptions) ?? toSnapshot(found, server, context) };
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

  const tables: TableSnapshot[] = [];
  const leftOut: LeftOut[] = [];
  const unpublished: Unpublished[] = [];
  const routes: PublishedCatalog["routes"] = new Map();
  for (const { table, read } of reads) {
    if ("reason" in read) {
      leftOut.push(leaveOut(table, read));
      continue;
    }
    const { through } = read;
    const misnamedAs = strayOverrides.filter((key) => seemsMeantFor(key, table)).map(parseTableName);
    const whole = { ...read.snapshot, missingRows: missingRowsOf(table), misnamedAs };
    if (through === "none" && namesOf(whole).some((name) => filtered.includes(name)))
      leftOut.push(leaveOut(table, ONCE_FILTERED));
    else if (through === "none" || publications[through]?.members.has(table.oid)) {
      tables.push(whole);
      routes.set(table.oid, through);
    } else unpublished.push({ ...whole, owned: table.owned, belongsIn: through });
  }
  return {
    snapshot: parseSnapshot(snapshot),
    tables: await withEvidence(session, tables, extensions.modes),
    untracked: new Set(all.map(({ oid }) => oid)).difference(routes),
    version,
    publications,
    routes,
    leftOut,
    unpublished,
    unmatched,
    excepted: selected.filter((table) => exceptedBy(table, publications)).map(qualified),
  };
}
