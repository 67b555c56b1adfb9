// The database in which a migration is rehearsed: that of a temporary local server, or an empty one that the user lends.
import path from "node:path";
import { toProblem, WalhouseError } from "../../core/errors.ts";
import { preparePostgres } from "../../local/postgres.ts";
import { clientConfig } from "../../postgres/connection/config.ts";
import { quoteName } from "../../postgres/connection/session.ts";
import { Source } from "../../postgres/connection/source.ts";
import { DATABASE_ID } from "../../postgres/replication/row-filter.ts";
import { hireJanitor } from "./janitor.ts";
import { libpqEnv } from "./programs.ts";

export const SHADOW_VARIABLE = "WALHOUSE_SHADOW_URL";

/** What a shadow must have in common with the source. */
export interface SourceFacts {
  major: number;
  /** As in `DATABASE_ID`. */
  id: string;
  database: string;
  roles: string[];
  /** The settings that bear on what a migration's statements mean. */
  searchPath: string;
  timeZone: string;
  availableExtensions: string[];
}

export const SOURCE_FACTS = `
  SELECT current_setting('server_version_num')::int / 10000 AS major, (${DATABASE_ID}) AS id, current_database() AS database,
    ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_' AND rolname <> 'postgres') AS roles,
    (SELECT reset_val FROM pg_settings WHERE name = 'search_path') AS "searchPath",
    (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone') AS "timeZone",
    ARRAY(SELECT name::text FROM pg_available_extensions) AS "availableExtensions"`;

export interface Shadow {
  url: string;
  database: Source;
  /** Whether its server is someone else's too, and may even be the source's. */
  shared: boolean;
}

interface Site {
  dir: string;
  bin: string;
  facts: SourceFacts;
  cleanUp: AsyncDisposableStack;
}

export async function startShadow({ dir, bin, facts, cleanUp }: Site): Promise<Shadow> {
  const server = await preparePostgres({ dir, onCrash: () => {} }, facts.database, { bin, throwaway: true });
  cleanUp.defer(() => server.stop("immediate"));
  await server.start();
  const database = cleanUp.adopt(new Source(server.url), (source) => source.close());
  // Migrations and policies name them.
  await database.query(facts.roles.map((role) => `CREATE ROLE ${quoteName(role)};`).join(""));
  return { url: server.url, database, shared: false };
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

const APPLICATION = "walhouse plan";

/** An object may have gone with an earlier one, or be part of an extension that goes later. */
const EMPTY_AGAIN = `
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
  END $$`;

export const shadowConfig = (url: string): ReturnType<typeof clientConfig> => ({
  ...clientConfig(url, undefined, SHADOW_VARIABLE),
  application_name: APPLICATION,
});

const unfit = (why: string): WalhouseError => new WalhouseError("SHADOW_UNFIT", `${SHADOW_VARIABLE} ${why}`);

/** Any number will do that no application uses in an empty database. */
const PLAN_LOCK = 0x77616c68;

export async function borrowShadow(url: string, { dir, bin, facts, cleanUp }: Site): Promise<Shadow> {
  const config = shadowConfig(url);
  const database = cleanUp.adopt(new Source(url), (source) => source.close());
  const { id, major } = await database
    .session((session) => session.one<SourceFacts>(SOURCE_FACTS))
    .catch((error: unknown) => Promise.reject(unfit(`cannot be used. ${toProblem(error).message}`)));
  if (id === facts.id) throw unfit("leads to the source's own database");
  if (major !== facts.major) throw unfit(`leads to PostgreSQL ${major}, and the source runs ${facts.major}`);

  const [held, released] = [Promise.withResolvers<boolean>(), Promise.withResolvers<void>()];
  const holding = database.session(async (session) => {
    held.resolve((await session.one<{ held: boolean }>("SELECT pg_try_advisory_lock($1) AS held", [PLAN_LOCK])).held);
    await released.promise;
  });
  cleanUp.defer(() => {
    released.resolve();
    return holding.catch(() => {});
  });
  if (!(await Promise.race([held.promise, holding]))) throw unfit("leads to a database that another plan is using");
  const [object] = await database.query<{ type: string; identity: string }>(USER_OBJECTS);
  if (object) throw unfit(`leads to a database that is not empty: it has the ${object.type} ${object.identity}`);

  cleanUp.use(
    hireJanitor([path.join(bin, "psql"), "-Xq", "-c", EMPTY_AGAIN], {
      ...libpqEnv(config, dir),
      PGAPPNAME: "walhouse",
    }),
  );
  cleanUp.defer(async () => {
    await database.query(`SET statement_timeout = 0; SET lock_timeout = 0; ${EMPTY_AGAIN}`);
  });
  return { url, database, shared: true };
}
