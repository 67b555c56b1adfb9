// The shadow's catalog on either side of the migrations, and what their writes would mean to tables that had rows.

import type { CatalogSnapshot } from "../../engine/catalog/catalog.ts";
import { partitionsToProbe } from "../../engine/catalog/evidence.ts";
import type { Extensions } from "../../engine/extensions.ts";
import { type PublishedCatalog, readCatalog } from "../../postgres/catalog/read-catalog.ts";
import { listRelations, type Relation } from "../../postgres/catalog/selection.ts";
import type { Source } from "../../postgres/connection/source.ts";
import { tableStatistics } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import { type Migration, requireInput } from "./migration-files.ts";
import type { Rehearsal } from "./predict.ts";
import { type MigrationResult, runMigrations } from "./run-migrations.ts";
import { checkRestore, ownershipLike, pollShadow } from "./shadow/catalog.ts";
import { prepareShadow, type ShadowRequest } from "./shadow/prepare.ts";
import { Watch } from "./shadow/watch.ts";

export interface RehearsalInput extends ShadowRequest {
  extensions: Extensions;
  /** As in `CatalogOverview`. */
  filtered: string[];
}

export interface Rehearsed {
  outcome: MigrationResult;
  /** Undefined after a refusal. */
  rehearsal?: Rehearsal;
  /** By the shadow's OID, the relation of the source that it stands for. */
  inSource: Map<number, Relation>;
}

/** The poller takes a VACUUM of an empty table for a rewrite too, since it finds no old row there. */
async function replacedPartitions(
  source: Source,
  rewritten: number[],
  watch: Watch,
  inSource: Rehearsed["inSource"],
): Promise<Set<number>> {
  const oids = rewritten.flatMap((oid) => inSource.get(oid)?.oid ?? []);
  const sizes = await source.session((session) => tableStatistics(session, oids));
  const filled = new Set(sizes.flatMap(({ oid, rows }) => (rows > 0 ? [oid] : [])));
  return new Set(rewritten.filter((oid) => watch.replaced.has(oid) || !filled.has(inSource.get(oid)?.oid ?? 0)));
}

/** What the migration's writes would mean to the tables, if they had their rows. */
function effectsOfWrites(
  after: CatalogSnapshot,
  { added, replaced }: Record<"added" | "replaced", number[]>,
  { inserted, changed, truncated, replaced: refiled }: Watch,
  attaches: boolean,
): Pick<Rehearsal, "prefilled" | "modified" | "truncated"> {
  // A TRUNCATE that was rolled back has left the files as they were.
  const emptied = after.tables.filter(
    ({ oid, partitions }) =>
      truncated.has(oid) && (partitions.length === 0 || partitions.some((each) => refiled.has(each.oid))),
  );
  const written = after.tables.filter(({ oid }) => inserted.has(oid));
  const filled = new Set(
    written.flatMap(({ partitioned, partitions }) => (partitioned ? partitions.map(({ oid }) => oid) : [])),
  );
  return {
    prefilled: new Set([...(attaches ? added : []), ...[...added, ...replaced].filter((oid) => filled.has(oid))]),
    modified: new Set([
      ...changed,
      ...[...written, ...emptied].flatMap(({ oid, membership }) => (membership ? [] : [oid])),
    ]),
    truncated: new Set(emptied.flatMap(({ oid, membership }) => (membership ? [oid] : []))),
  };
}

/** Runs the migrations on a shadow of the source, and reads its catalog before and after. It leaves nothing behind. */
export async function rehearse(input: RehearsalInput, migrations: Migration[]): Promise<Rehearsed> {
  const { settings, source, filtered } = input;
  requireInput(migrations);
  await using cleanUp = new AsyncDisposableStack();
  const shadow = await prepareShadow(input, cleanUp);
  const catalogOf = (database: Source): Promise<[PublishedCatalog, Relation[]]> =>
    database.session(async (session) => [await readCatalog(session, input, filtered), await listRelations(session)]);
  const [[current, originals], [restored, relations]] = await Promise.all([
    catalogOf(source),
    catalogOf(shadow.database),
  ]);
  const lacks = checkRestore(current, restored, shadow);

  const byName = new Map(originals.map((relation) => [qualified(relation), relation]));
  const inSource = new Map<number, Relation>();
  for (const relation of relations) {
    const original = byName.get(qualified(relation));
    if (original) inSource.set(relation.oid, original);
  }
  const ownership = ownershipLike(current, inSource);
  const poll = (): Promise<CatalogSnapshot> =>
    shadow.database.session((session) => pollShadow(session, input, filtered, ownership));

  const before = await poll();
  const watch = new Watch(shadow);
  await watch.start(before.tables);
  const outcome = await runMigrations(shadow, watch, settings.name, migrations);
  outcome.warnings.unshift(...lacks);
  if (outcome.refusal) return { outcome, inSource };
  const after = await poll();

  const { rewritten, added } = partitionsToProbe(before.tables, after.tables);
  const replaced = await replacedPartitions(source, rewritten, watch, inSource);
  const survivors = new Map((await shadow.database.session(listRelations)).map((relation) => [relation.oid, relation]));
  const rehearsal: Rehearsal = {
    source: { ...current, tables: [...current.tables, ...current.unpublished] },
    before,
    after,
    replaced,
    ...effectsOfWrites(
      after,
      { added, replaced: [...replaced] },
      watch,
      migrations.some(({ sql }) => /\bATTACH\s+PARTITION\b/i.test(sql)),
    ),
    fates: new Map(relations.map((relation) => [qualified(relation), survivors.get(relation.oid)])),
  };
  return { outcome, inSource, rehearsal };
}
