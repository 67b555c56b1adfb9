// Where a migration is rehearsed: a temporary local server, or an empty database that the user lends on another server
// than the source's. Either is left as it was found, even if this process is killed.
import { randomBytes } from "node:crypto";
import path from "node:path";
import type { ClientConfig } from "pg";
import { toProblem, WalhouseError } from "../../../common/errors.ts";
import { preparePostgres } from "../../../dev/postgres.ts";
import { spawnTethered } from "../../../dev/tether.js";
import { clientConfig } from "../../../postgres/connection/config.ts";
import { quoteName } from "../../../postgres/connection/session.ts";
import { Source } from "../../../postgres/connection/source.ts";
import { libpqEnv } from "./dump.ts";
import { createMigratorSql } from "./migrator.ts";

const SHADOW_VARIABLE = "WALHOUSE_SHADOW_URL";

export interface ServerProfile {
  major: number;
  /** A standby has the system identifier of its primary. So has a branch or a restored backup, which is independent. */
  systemId: string;
  startedAt: string;
  isStandby: boolean;
  database: string;
  roles: string[];
  /** The settings that bear on what a migration's statements mean. */
  searchPath: string;
  timeZone: string;
  availableExtensions: string[];
}

const FACTS = `
  SELECT current_setting('server_version_num')::int / 10000 AS major, current_database() AS database,
    (SELECT system_identifier::text FROM pg_control_system()) AS "systemId",
    pg_postmaster_start_time()::text AS "startedAt", pg_is_in_recovery() AS "isStandby",
    ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_' AND rolname <> 'postgres') AS roles,
    (SELECT reset_val FROM pg_settings WHERE name = 'search_path') AS "searchPath",
    (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone') AS "timeZone",
    ARRAY(SELECT name::text FROM pg_available_extensions) AS "availableExtensions"`;

export const factsOf = (database: Source): Promise<ServerProfile> =>
  database.session((session) => session.one<ServerProfile>(FACTS));

const isOneCluster = (a: ServerProfile, b: ServerProfile): boolean =>
  a.systemId === b.systemId && (a.startedAt === b.startedAt || a.isStandby || b.isStandby);

export interface ShadowServer {
  /** For walhouse's own queries, as the administrator. */
  database: Source;
  administrator: ClientConfig;
  /** The role that `migrator.ts` describes. */
  migrator: ClientConfig & { user: string };
}

interface Site {
  dir: string;
  bin: string;
  /** The source's. */
  facts: ServerProfile;
  cleanUp: AsyncDisposableStack;
}

const APPLICATION = "walhouse plan";

/** The migrator is yet to be created. Its name is its own, as several plans may borrow databases of one server. */
function serverAt(url: string, cleanUp: AsyncDisposableStack): ShadowServer & { migrator: { password: string } } {
  const administrator = { ...clientConfig(url, undefined, SHADOW_VARIABLE), application_name: APPLICATION };
  const user = `walhouse_plan_${randomBytes(6).toString("hex")}`;
  const password = randomBytes(24).toString("base64url");
  const database = cleanUp.adopt(new Source(url), (source) => source.close());
  return { database, administrator, migrator: { ...administrator, user, password } };
}

const THROWAWAY = { fsync: "off", autovacuum: "off", max_connections: 20, max_locks_per_transaction: 4096 };

export async function startShadow({ dir, bin, facts, cleanUp }: Site): Promise<ShadowServer> {
  const local = await preparePostgres({ dir, onCrash: () => {} }, facts.database, { bin, settings: THROWAWAY });
  cleanUp.defer(() => local.stop("immediate"));
  await local.start();
  const server = serverAt(local.url, cleanUp);
  // A migration may look the source's roles up, or grant to them in a block of code. These namesakes have no rights.
  const namesakes = facts.roles.map((role) => `CREATE ROLE ${quoteName(role)};`).join("");
  await server.database.query(namesakes + createMigratorSql(server.migrator, facts.database));
  return server;
}

/** The pause lets a server that is tethered too stop first. */
const JANITOR = `trap 'sleep 2; exec "$@"' TERM; while :; do sleep 3600 & wait; done`;

/** Runs `command` if this process dies, even of SIGKILL, before it has dismissed the janitor. */
export function hireJanitor(command: string[], env?: NodeJS.ProcessEnv): Disposable {
  const stdio = ["ignore", "ignore", "ignore"] as const;
  const { child } = spawnTethered(["/bin/sh", "-c", JANITOR, "janitor", ...command], {
    env,
    stdio: [...stdio],
    orphanSignal: "TERM",
  });
  return { [Symbol.dispose]: () => void child.kill("SIGKILL") };
}

/** All that users have made in a database, but for what goes with one of these. The schema `public` may stay. */
const USER_OBJECTS = `
  SELECT type, identity FROM (
    SELECT tableoid, oid FROM pg_event_trigger UNION ALL SELECT tableoid, oid FROM pg_publication
    UNION ALL SELECT tableoid, oid FROM pg_extension UNION ALL SELECT tableoid, oid FROM pg_foreign_data_wrapper
    UNION ALL SELECT tableoid, oid FROM pg_cast
    UNION ALL SELECT tableoid, oid FROM pg_namespace WHERE nspname <> 'public' AND nspname !~ '^pg_'
    UNION ALL SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND deptype = 'n'
      AND refobjid = to_regnamespace('public')
  ) made(class, id), pg_identify_object(class, id, 0) WHERE id >= 16384`;

/** An object may have gone with an earlier one, or be part of an extension that goes later. */
const emptyAgainSql = (migrator: string): string => `
  SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND application_name = '${APPLICATION}';
  DO $$ DECLARE made record; BEGIN
    SET LOCAL search_path = pg_catalog;
    FOR made IN ${USER_OBJECTS} LOOP
      BEGIN
        EXECUTE format('DROP %s IF EXISTS %s CASCADE', replace(replace(made.type, 'statistics object', 'statistics'), 'foreign-data', 'foreign data'), made.identity);
      EXCEPTION WHEN OTHERS THEN NULL;
      END;
    END LOOP;
    IF to_regnamespace('public') IS NULL THEN CREATE SCHEMA public; END IF;
    IF to_regrole('${migrator}') IS NOT NULL THEN DROP OWNED BY ${migrator}; DROP ROLE ${migrator}; END IF;
  END $$`;

const unfit = (why: string): WalhouseError => new WalhouseError("SHADOW_UNFIT", `${SHADOW_VARIABLE} ${why}`);

/** Any number will do that no application uses in an empty database. */
const PLAN_LOCK = 0x77616c68;

/** Keeps other plans out of the database until the clean-up. */
async function reserve(database: Source, cleanUp: AsyncDisposableStack): Promise<void> {
  const held = Promise.withResolvers<boolean>();
  const released = Promise.withResolvers<void>();
  const holding = database.session(async (session) => {
    held.resolve((await session.one<{ held: boolean }>("SELECT pg_try_advisory_lock($1) AS held", [PLAN_LOCK])).held);
    await released.promise;
  });
  cleanUp.defer(() => {
    released.resolve();
    return holding.catch(() => {});
  });
  if (!(await Promise.race([held.promise, holding]))) throw unfit("leads to a database that another plan is using");
}

export async function borrowShadow(url: string, { dir, bin, facts, cleanUp }: Site): Promise<ShadowServer> {
  const server = serverAt(url, cleanUp);
  const { database, administrator, migrator } = server;
  const unfitAs = (fault: string) => (error: unknown) => Promise.reject(unfit(`${fault}. ${toProblem(error).message}`));
  const lent = await factsOf(database).catch(unfitAs("cannot be used"));
  // The databases of a cluster share its roles, its disk and its WAL.
  if (isOneCluster(lent, facts)) throw unfit("leads to the source's own cluster");
  if (lent.major !== facts.major) throw unfit(`leads to PostgreSQL ${lent.major}, and the source runs ${facts.major}`);

  await reserve(database, cleanUp);
  const requireEmpty = async (fault: string): Promise<void> => {
    const [object] = await database.query<{ type: string; identity: string }>(USER_OBJECTS);
    if (object) throw unfit(`leads to a database that ${fault}: it has the ${object.type} ${object.identity}`);
  };
  await requireEmpty("is not empty");

  const emptyAgain = emptyAgainSql(migrator.user);
  const env = { ...libpqEnv(administrator, dir), PGAPPNAME: "walhouse" };
  cleanUp.use(hireJanitor([path.join(bin, "psql"), "-Xq", "-c", emptyAgain], env));
  cleanUp.defer(async () => {
    const patience = { statement_timeout: 3_600_000, lock_timeout: 0 };
    await database.session((session) => session.with(patience, () => session.query(emptyAgain)));
    await requireEmpty("could not be emptied again");
  });
  await database
    .query(createMigratorSql(migrator, lent.database))
    .catch(unfitAs("needs a role with CREATEROLE, to make the one that runs the migrations"));
  return server;
}
