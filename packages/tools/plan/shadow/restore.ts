import { WalhouseError } from "../../../common/errors.ts";
import { splitStatements } from "../statements.ts";
import type { Refusal, ScriptRunner } from "./script-runner.ts";

/** With a user mapping or with dblink, a migration could write to a real server, even by way of a trigger. */
const NOT_RESTORED = /^(\\|CREATE USER MAPPING |CREATE EXTENSION IF NOT EXISTS DBLINK )/;

/** A dump leaves materialized views unfilled, and Postgres would refuse to read or concurrently refresh those. */
const FILL_VIEWS = `DO $$ DECLARE view regclass; BEGIN
  FOR view IN SELECT oid FROM pg_class WHERE relkind = 'm' ORDER BY oid LOOP
    BEGIN EXECUTE 'REFRESH MATERIALIZED VIEW ' || view; EXCEPTION WHEN OTHERS THEN NULL; END;
  END LOOP; END $$`;

export interface RestoreFailure extends Refusal {
  extension?: string;
}

export const extensionOf = (sql: string): string | undefined =>
  /^CREATE\s+EXTENSION\s+(?:IF\s+NOT\s+EXISTS\s+)?"?([\w-]+)/i.exec(sql)?.[1];

export const missingExtension = (name: string, cause: string): WalhouseError =>
  new WalhouseError(
    "SHADOW_UNFIT",
    `The shadow database cannot have the extension ${name} (${cause.split(". ")[0]}). Install it for the local PostgreSQL, or lend a database that can`,
  );

/** It goes on past what fails, since providers fill databases with extensions that most tables do not need. */
export async function restoreSchema(runner: ScriptRunner, dump: string): Promise<RestoreFailure[]> {
  const failures: RestoreFailure[] = [];
  for (const { sql, head } of splitStatements(dump)) {
    const refusal = NOT_RESTORED.test(head) ? undefined : await runner.alone(sql);
    // A newer pg_dump sets what an older server does not know.
    if (refusal && !/^(SET|COMMENT) /.test(head)) failures.push({ ...refusal, extension: extensionOf(sql) });
  }
  await runner.alone("RESET ALL");
  await runner.alone(FILL_VIEWS);
  return failures;
}

/** For a restore that has left out something that the plan depends on. */
export function incompleteRestore(lacking: string, failures: RestoreFailure[]): WalhouseError {
  const extensions = failures.flatMap(({ extension }) => extension ?? []);
  const [first] = failures;
  if (first && extensions.length > 0) return missingExtension(extensions.join(" or "), `${lacking} needs it`);
  const cause = first?.message ?? "this role may not read it, or it was changed meanwhile";
  return new WalhouseError("SHADOW_UNFIT", `${lacking} could not be restored to the shadow database: ${cause}`);
}
