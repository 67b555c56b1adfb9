// A shadow in a database that the user lends. It must be empty, and is emptied again.
import path from "node:path";
import { toProblem, WalhouseError } from "../../../common/errors.ts";
import { Source } from "../../../postgres/connection/source.ts";
import { hireJanitor } from "./janitor.ts";
import { libpqEnv } from "./programs.ts";
import {
  APPLICATION,
  SHADOW_VARIABLE,
  type Shadow,
  type Site,
  SOURCE_FACTS,
  type SourceFacts,
  shadowConfig,
} from "./shadow.ts";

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
  const requireEmpty = async (fault: string): Promise<void> => {
    const [object] = await database.query<{ type: string; identity: string }>(USER_OBJECTS);
    if (object) throw unfit(`leads to a database that ${fault}: it has the ${object.type} ${object.identity}`);
  };
  await requireEmpty("is not empty");

  cleanUp.use(
    hireJanitor([path.join(bin, "psql"), "-Xq", "-c", EMPTY_AGAIN], {
      ...libpqEnv(config, dir),
      PGAPPNAME: "walhouse",
    }),
  );
  cleanUp.defer(async () => {
    await database.query(`SET statement_timeout = 0; SET lock_timeout = 0; ${EMPTY_AGAIN}`);
    await requireEmpty("could not be emptied again");
  });
  return { url, database, shared: true };
}
