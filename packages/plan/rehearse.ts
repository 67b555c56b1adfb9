import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import pg from "pg";
import type { TableReading } from "../core/catalog/catalog.ts";
import { leavesToProbe } from "../core/catalog/observe.ts";
import { someNames } from "../core/finding.ts";
import type { Settings } from "../core/settings/settings.ts";
import { qualified } from "../core/settings/table-names.ts";
import { findPrograms } from "../local/postgres-bin.ts";
import { type CatalogReading, readCatalog } from "../postgres/catalog/read-catalog.ts";
import { listRelations, type Relation } from "../postgres/catalog/selection.ts";
import { clientConfig } from "../postgres/connection/config.ts";
import { postgresError } from "../postgres/connection/errors.ts";
import type { Source } from "../postgres/connection/source.ts";
import { tableStatistics } from "../postgres/scan/tables.ts";
import type { Migration } from "./migration-files.ts";
import type { Rehearsal } from "./predict.ts";
import type { Plan } from "./report.ts";
import { runMigrations } from "./run-migrations.ts";
import { hireJanitor } from "./shadow/janitor.ts";
import { dumpSchema, libpqEnv, unreadableTables } from "./shadow/programs.ts";
import { incompleteRestore, type RestoreFailure, restoreSchema } from "./shadow/restore.ts";
import { ScriptRunner } from "./shadow/script-runner.ts";
import {
  borrowShadow,
  type Shadow,
  SOURCE_FACTS,
  type SourceFacts,
  shadowConfig,
  startShadow,
} from "./shadow/shadow.ts";
import { ownershipLike, pollShadow } from "./shadow/shadow-catalog.ts";
import { watchWrites } from "./shadow/write-watch.ts";

export interface RehearsalInput {
  settings: Settings;
  source: Source;
  postgresUrl: string;
  shadowUrl?: string;
  /** As in `CatalogOverview`. */
  filtered: string[];
  signal?: AbortSignal;
}

export interface Rehearsed extends Pick<Plan, "refusal" | "refusedAt" | "warnings"> {
  /** Undefined after a refusal. */
  rehearsal?: Rehearsal;
  /** By the shadow's OID, the relation of the source that it stands for. */
  inSource: Map<number, Relation>;
}

/** Makes the shadow, and gives it the source's schema. */
async function prepareShadow(
  { settings, source, postgresUrl, shadowUrl, signal }: RehearsalInput,
  facts: SourceFacts,
  cleanUp: AsyncDisposableStack,
): Promise<{ shadow: Shadow; client: pg.Client; failures: RestoreFailure[]; unreadable: string[] }> {
  const bin = await findPrograms(facts.major, shadowUrl ? "client" : "server");
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-plan-"));
  // It goes after the other janitor, which needs a file in it.
  cleanUp.use(hireJanitor(["/bin/sh", "-c", 'sleep 1; rm -rf "$0"', dir]));
  cleanUp.defer(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  const [site, ca] = [{ dir, bin, facts, cleanUp }, settings.tls.postgresCa];
  const unreadable = await source.session(unreadableTables);
  const opening = shadowUrl ? borrowShadow(shadowUrl, site) : startShadow(site);
  const dumping = dumpSchema(bin, libpqEnv(clientConfig(postgresUrl, ca), dir), unreadable, signal);
  await Promise.allSettled([opening, dumping]);
  const [shadow, dump] = [await opening, await dumping];

  const client = new pg.Client(shadowConfig(shadow.url)).on("error", () => {});
  const hangUp = (): void => void client.connection.stream.destroy();
  cleanUp.defer(hangUp);
  signal?.throwIfAborted();
  signal?.addEventListener("abort", hangUp, { once: true });
  await client.connect().catch((error: unknown) => Promise.reject(postgresError(error)));
  const failures = await restoreSchema(new ScriptRunner(client), dump);
  const session = [facts.searchPath, facts.timeZone];
  await client.query("SELECT set_config('search_path', $1, false), set_config('TimeZone', $2, false)", session);
  return { shadow, client, failures, unreadable: unreadable.map(qualified) };
}

function requireWhole(source: CatalogReading, shadow: CatalogReading, failures: RestoreFailure[]): void {
  const shapeOf = (table: TableReading): string =>
    JSON.stringify([qualified(table), table.columns.map(({ name }) => name).sort()]);
  const restored = new Set([...shadow.tables, ...shadow.unpublished].map(shapeOf));
  const lacking =
    source.tables.find((table) => !restored.has(shapeOf(table))) ??
    source.unpublished.find((table) => !source.publications.main && !restored.has(shapeOf(table)));
  if (lacking) throw incompleteRestore(qualified(lacking), failures);
  const { main } = source.publications;
  if (main && !shadow.publications.main)
    throw incompleteRestore(
      `Publication ${main.name}`,
      failures.filter(({ extension }) => !extension),
    );
}

const FILES = "SELECT oid, relfilenode AS file FROM pg_class WHERE relkind = 'r' AND oid >= 16384";

/** Runs the migrations on a shadow of the source, and reads its catalog before and after. It leaves nothing behind. */
export async function rehearse(input: RehearsalInput, migrations: Migration[]): Promise<Rehearsed> {
  const { settings, source, filtered } = input;
  await using cleanUp = new AsyncDisposableStack();
  const facts = await source.session((session) => session.one<SourceFacts>(SOURCE_FACTS));
  const { shadow, client, failures, unreadable } = await prepareShadow(input, facts, cleanUp);
  const inShadow = shadow.database.session.bind(shadow.database);
  const current = await source.session((session) => readCatalog(session, settings, filtered));
  requireWhole(current, await inShadow((session) => readCatalog(session, settings, filtered)), failures);

  const warnings = [
    ...(unreadable.length > 0 ? [`The shadow lacks ${someNames(unreadable)}, which this role may not read.`] : []),
    ...(failures[0]
      ? [`${failures.length} statements of the source's schema fail on the shadow. The first: ${failures[0].message}`]
      : []),
  ];
  const byName = new Map((await source.session(listRelations)).map((relation) => [qualified(relation), relation]));
  const relations = await inShadow(listRelations);
  const inSource = new Map(
    relations.flatMap((each) =>
      byName.has(qualified(each)) ? [[each.oid, byName.get(qualified(each)) as Relation]] : [],
    ),
  );
  const ownership = ownershipLike(current, inSource);
  const before = await inShadow((session) => pollShadow(session, settings, filtered, ownership));
  const writes = await watchWrites(client, before.tables);

  // The files that the tables have had, before and after each VACUUM or CLUSTER in turn.
  const files: Map<number, number>[] = [];
  const noteFiles = async (): Promise<void> =>
    void files.push(new Map((await client.query(FILES)).rows.map(({ oid, file }) => [oid, file])));
  await noteFiles();
  const stage = {
    shadow,
    runner: new ScriptRunner(client),
    facts,
    pipe: settings.name,
    warnings,
    aroundVacuum: noteFiles,
  };
  const outcome = await runMigrations(stage, migrations);
  if (outcome.refusal) return { ...outcome, warnings, inSource };
  await noteFiles();
  const after = await inShadow((session) => pollShadow(session, settings, filtered, ownership));

  // With no rows to probe, a new file counts as holding none of the old ones, unless only a VACUUM or CLUSTER made it.
  const { rewritten, added } = leavesToProbe(before.tables, after.tables);
  const onlyVacuumed = (oid: number): boolean =>
    files.every((each, turn) => turn % 2 === 0 || each.get(oid) === files[turn - 1]?.get(oid));
  const sizes = await source.session((session) =>
    tableStatistics(
      session,
      rewritten.flatMap((oid) => inSource.get(oid)?.oid ?? []),
    ),
  );
  const filled = new Set(sizes.flatMap(({ oid, rows }) => (rows > 0 ? [oid] : [])));
  const replaced = rewritten.filter((oid) => !onlyVacuumed(oid) || !filled.has(inSource.get(oid)?.oid ?? 0));
  const attaches = migrations.some(({ sql }) => /\bATTACH\s+PARTITION\b/i.test(sql));
  const insertedInto = new Set(
    after.tables.flatMap(({ oid, leaves }) => (writes.inserted.has(oid) ? leaves.map((leaf) => leaf.oid) : [])),
  );
  const unstreamed = new Set(after.tables.flatMap(({ oid, keyless }) => (keyless?.appends === false ? [oid] : [])));
  const now = new Map((await inShadow(listRelations)).map((relation) => [relation.oid, relation]));
  const rehearsal: Rehearsal = {
    source: {
      tables: [...current.tables, ...current.unpublished],
      leftOut: current.leftOut,
      untracked: current.untracked,
    },
    before,
    after,
    replaced: new Set(replaced),
    prefilled: new Set(added.filter((oid) => attaches || insertedInto.has(oid))),
    modified: writes.changed.union(writes.inserted.intersection(unstreamed)),
    fates: new Map(relations.map((relation) => [qualified(relation), now.get(relation.oid)])),
  };
  return { ...outcome, warnings, inSource, rehearsal };
}
