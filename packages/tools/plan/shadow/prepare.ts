// Makes the shadow: a database with the source's schema and publications, and none of its rows.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import pg from "pg";
import { allEnded } from "../../../common/concurrently.ts";
import { findPrograms } from "../../../dev/postgres-bin.ts";
import { clientConfig } from "../../../postgres/connection/config.ts";
import { postgresError } from "../../../postgres/connection/errors.ts";
import type { Source } from "../../../postgres/connection/source.ts";
import type { Settings } from "../../../settings/schema.ts";
import { qualified } from "../../../settings/table-names.ts";
import { readScript } from "../statements.ts";
import { dumpSchema, libpqEnv, unreadableTables } from "./dump.ts";
import { extensionOf, Gaps, type Refusal } from "./gaps.ts";
import { ScriptRunner } from "./script-runner.ts";
import { borrowShadow, factsOf, hireJanitor, type ServerProfile, startShadow } from "./server.ts";

export interface ShadowRequest {
  settings: Settings;
  source: Source;
  postgresUrl: string;
  shadowUrl?: string;
  signal?: AbortSignal;
}

export interface RestoreFailure extends Refusal {
  extension?: string;
}

export interface Shadow {
  /** For walhouse's own queries. */
  database: Source;
  /** The migrator's connection, with the source's settings and none of walhouse's own. */
  client: pg.Client;
  runner: ScriptRunner;
  gaps: Gaps;
  /** The source's. */
  facts: ServerProfile;
  /** What it lacks of the source's schema. */
  failures: RestoreFailure[];
  unreadable: string[];
}

/** The first are psql's commands. A user mapping holds a password of the source's. */
const NOT_RESTORED = /^(\\|CREATE USER MAPPING )/;

/** A dump leaves materialized views unfilled, and Postgres would refuse to read or concurrently refresh those. */
const FILL_VIEWS = `DO $$ DECLARE view regclass; BEGIN
  FOR view IN SELECT oid FROM pg_class WHERE relkind = 'm' ORDER BY oid LOOP
    BEGIN EXECUTE 'REFRESH MATERIALIZED VIEW ' || view; EXCEPTION WHEN OTHERS THEN NULL; END;
  END LOOP; END $$`;

/** It goes on past what fails, since providers fill databases with extensions that most tables do not need. */
async function restoreSchema(runner: ScriptRunner, gaps: Gaps, dump: string): Promise<RestoreFailure[]> {
  const failures: RestoreFailure[] = [];
  for (const statement of readScript(`${dump}\nRESET ALL; ${FILL_VIEWS}`).statements) {
    const refusal = NOT_RESTORED.test(statement.head) ? undefined : await runner.runAlone(statement);
    // A newer pg_dump sets what an older server does not know.
    if (!refusal || /^(SET|COMMENT) /.test(statement.head)) continue;
    failures.push({ ...refusal, extension: extensionOf(statement.sql) });
    gaps.addMadeBy(statement, "a statement of the source's schema");
  }
  return failures;
}

async function connect(
  config: pg.ClientConfig,
  cleanUp: AsyncDisposableStack,
  signal?: AbortSignal,
): Promise<pg.Client> {
  signal?.throwIfAborted();
  const client = new pg.Client(config).on("error", () => {});
  const hangUp = (): void => void client.connection.stream.destroy();
  cleanUp.defer(hangUp);
  signal?.addEventListener("abort", hangUp, { once: true });
  await client.connect().catch((error: unknown) => Promise.reject(postgresError(error)));
  return client;
}

/** All that must be undone goes onto `cleanUp`. */
export async function prepareShadow(request: ShadowRequest, cleanUp: AsyncDisposableStack): Promise<Shadow> {
  const { settings, source, postgresUrl, shadowUrl, signal } = request;
  const facts = await factsOf(source);
  const unreadable = await source.session(unreadableTables);
  const bin = await findPrograms(facts.major, shadowUrl ? "client" : "server");
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-plan-"));
  // It waits for the other janitor, which needs a file in the folder.
  cleanUp.use(hireJanitor(["/bin/sh", "-c", 'sleep 1; rm -rf "$0"', dir]));
  cleanUp.defer(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));

  const site = { dir, bin, facts, cleanUp };
  const env = libpqEnv(clientConfig(postgresUrl, settings.tls.postgresCa), dir);
  const [server, dump] = await allEnded([
    shadowUrl ? borrowShadow(shadowUrl, site) : startShadow(site),
    dumpSchema(bin, env, unreadable, signal),
  ]);

  const administrator = await connect(server.administrator, cleanUp, signal);
  const client = await connect(server.migrator, cleanUp, signal);
  const gaps = new Gaps();
  gaps.add(["postgres", ...facts.roles], "the source's roles");
  gaps.add(
    unreadable.map(({ name }) => name),
    "the tables that this role may not read",
  );
  const runner = new ScriptRunner({ migrator: client, administrator }, gaps);
  const failures = await restoreSchema(runner, gaps, dump);
  const likeSource = "SELECT set_config('search_path', $1, false), set_config('TimeZone', $2, false)";
  await client.query(likeSource, [facts.searchPath, facts.timeZone]);
  return { database: server.database, client, runner, gaps, facts, failures, unreadable: unreadable.map(qualified) };
}
