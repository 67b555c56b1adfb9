// A migration can hide any statement in a function, a trigger or a string, so no reading of its text can keep it from
// the real world. Its role does: the migrator owns the shadow's objects and has no other right. Postgres lets it write
// no file, run no program, and alter no other role or database. It logs in by itself, since RESET ROLE undoes SET ROLE.
// The source's schema is restored by it too, so that no SECURITY DEFINER function has an owner with more rights.
import type pg from "pg";
import { quoteName, quoteText } from "../../../postgres/connection/session.ts";
import type { Statement } from "../statements.ts";

/** The administrator becomes a member of it, to read and drop what it owns without being a superuser. */
export const createMigratorSql = (
  { user, password }: Record<"user" | "password", string>,
  database: string,
): string => `
  CREATE ROLE ${user} LOGIN PASSWORD ${quoteText(password)}; GRANT ${user} TO CURRENT_USER;
  GRANT ALL ON DATABASE ${quoteName(database)} TO ${user};
  CREATE SCHEMA IF NOT EXISTS public; GRANT ALL ON SCHEMA public TO ${user}`;

/**
 * What the administrator does in the migrator's place, once Postgres has denied it. These stay inside the database
 * and run none of the user's code. That holds only while there is no event trigger, so those are not among them.
 */
export const administratorMayRun = ({ head }: Statement): boolean =>
  /^((CREATE|ALTER|DROP|COMMENT ON) (EXTENSION|PUBLICATION)|DROP SCHEMA) /.test(head);

/**
 * An extension that takes an administrator to install may give everyone a way out, as dblink and http do. A function
 * with an effect is volatile. To reach further than its caller it must have its owner's rights, or be written in a
 * language such as C and be told where to go. The migrator loses all such functions, and keeps the types, operators and
 * indexes. A foreign-data wrapper loses its handler, so foreign tables can be defined, and never read or written.
 */
const disarmSql = (migrator: string): string => `DO $$ DECLARE armed regprocedure; named name; BEGIN
  FOR armed IN SELECT p.oid FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    JOIN pg_depend ON classid = p.tableoid AND objid = p.oid AND deptype = 'e' JOIN pg_extension e ON e.oid = refobjid
    WHERE e.oid >= 16384 AND extowner <> '${migrator}'::regrole AND provolatile = 'v'
      AND (prosecdef OR NOT lanpltrusted AND pronargs > 0 AND 'internal'::regtype <> ALL(proargtypes)) LOOP
    CONTINUE WHEN NOT has_function_privilege('${migrator}', armed, 'EXECUTE');
    EXECUTE format('REVOKE EXECUTE ON ROUTINE %s FROM PUBLIC', armed);
    IF has_function_privilege('${migrator}', armed, 'EXECUTE') THEN
      RAISE insufficient_privilege USING MESSAGE = format('its function %s cannot be withheld from migrations', armed);
    END IF;
  END LOOP;
  FOR named IN SELECT fdwname FROM pg_foreign_data_wrapper WHERE current_setting('is_superuser')::bool LOOP
    EXECUTE format('ALTER FOREIGN DATA WRAPPER %1$I NO HANDLER NO VALIDATOR; GRANT USAGE ON FOREIGN DATA WRAPPER %1$I TO ${migrator}', named);
  END LOOP;
  FOR named IN SELECT nspname FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_' AND nspowner <> '${migrator}'::regrole LOOP
    EXECUTE format('GRANT ALL ON SCHEMA %1$I TO ${migrator}; GRANT SELECT ON ALL TABLES IN SCHEMA %1$I TO ${migrator}', named);
  END LOOP; END $$`;

/** The migrator sees what the statement makes only once that is disarmed. */
export async function runAsAdministrator(
  administrator: pg.Client,
  { sql }: Statement,
  migrator: { user: string; searchPath: string },
): Promise<void> {
  await administrator.query("BEGIN");
  try {
    await administrator.query("SELECT pg_catalog.set_config('search_path', $1, true)", [migrator.searchPath]);
    // In the extended protocol, Postgres refuses a text that holds a second statement.
    await administrator.query({ text: sql, queryMode: "extended" } as pg.QueryConfig);
    await administrator.query(`SET LOCAL search_path = pg_catalog; ${disarmSql(migrator.user)}`);
  } finally {
    // After an error, this rolls back.
    await administrator.query("COMMIT");
  }
}

/** The shadow has none of the source's grants and owners, as the migrator does everything. That bears on no plan. */
export const isAboutRights = ({ head }: Statement): boolean =>
  /^(GRANT|REVOKE|ALTER DEFAULT PRIVILEGES|CREATE (ROLE|GROUP|USER(?! MAPPING ))|(SET (SESSION |LOCAL )?|RESET )(ROLE|SESSION AUTHORIZATION))\b/.test(
    head,
  );

/** The role over which Postgres has refused a statement: it is not there, or the migrator may not act for it. */
export const roleAtFault = (message: string): string | undefined =>
  /^(?:role|must be member of role|must be able to SET ROLE) "(.*)"(?: does not exist)?$/.exec(message)?.[1];

/** Puts the migrator in a role's place after OWNER TO, AUTHORIZATION, and the TO of a policy or a grant. */
export function inPlaceOf(role: string, sql: string): string {
  const name = `(?:${RegExp.escape(quoteName(role))}|${RegExp.escape(role)}(?![\\w$]))`;
  const named = new RegExp(String.raw`(\b(?:TO|AUTHORIZATION)\s+(?:(?:"[^"]+"|\w+)\s*,\s*)*)${name}`, "gi");
  return sql.replace(named, "$1CURRENT_USER");
}
