import { refusedWrites } from "../postgres/catalog/refused-writes.ts";
import { refusedWritesWarning, wayAroundRefusal } from "./advice.ts";
import type { Migration } from "./migration-files.ts";
import type { Plan } from "./report.ts";
import type { FileWatch } from "./shadow/file-watch.ts";
import { extensionOf, missingExtension } from "./shadow/restore.ts";
import type { Refusal, ScriptRunner } from "./shadow/script-runner.ts";
import type { Shadow, SourceFacts } from "./shadow/shadow.ts";
import { type Statement, splitStatements } from "./statements.ts";

/** These reach beyond their database: roles, other databases, the server's settings or its files. */
const SERVER_WIDE =
  /\b((CREATE|ALTER|DROP)\s+(ROLE|USER|GROUP|DATABASE|TABLESPACE|SUBSCRIPTION|SYSTEM|OWNED)|REASSIGN\s+OWNED|COMMENT\s+ON\s+(ROLE|DATABASE|TABLESPACE)|GRANT|REVOKE)\b/i;

/** These could reach a real database or a real file from any server. */
const OUTWARD = /^(COPY |(CREATE|ALTER|DROP) (SUBSCRIPTION|USER MAPPING|TABLESPACE) )/;

function whySkipped({ sql, head }: Statement, { shared }: Shadow): string | undefined {
  if (head.startsWith("\\")) return "it is a command of psql's";
  if (OUTWARD.test(head) || /\bdblink\w*\s*\(/i.test(head.startsWith("CREATE") ? "" : sql))
    return "it reaches outside the database";
  const isServerWide = head.startsWith("DO ") ? SERVER_WIDE.test(sql) : SERVER_WIDE.exec(head)?.index === 0;
  return shared && isServerWide ? "it could change the shadow's whole server" : undefined;
}

/** A foreign key, or a subquery that finds nothing, may fail on empty tables alone. */
const needsRows = ({ head }: Statement, { sqlState }: Refusal): boolean =>
  /^(INSERT|UPDATE|MERGE|WITH)\b/.test(head) && ["23502", "23503"].includes(sqlState);

const lacksRole = ({ message }: Refusal, { shared }: Shadow): boolean =>
  shared && /^role .* does not exist/.test(message);

export interface Stage {
  shadow: Shadow;
  runner: ScriptRunner;
  facts: SourceFacts;
  pipe: string;
  warnings: string[];
  files: FileWatch;
}

/** Runs the migrations on the shadow, up to the first statement that Postgres refuses. */
export async function runMigrations(
  stage: Stage,
  migrations: Migration[],
): Promise<Pick<Plan, "refusal" | "refusedAt">> {
  const { shadow, runner, facts, pipe, warnings, files } = stage;
  const readRefused = (): ReturnType<typeof refusedWrites> =>
    shadow.database.session((session) => refusedWrites(session, pipe));
  const known = new Set((await readRefused()).map(({ table }) => table));
  let place = "";
  runner.onCommit = async () => {
    for (const { table, reason } of await readRefused()) {
      if (!known.has(table)) warnings.push(refusedWritesWarning(table, reason, place));
      known.add(table);
    }
  };

  await files.look(true);
  for (const { name, sql } of migrations) {
    const statements = splitStatements(sql);
    const end = { sql: "COMMIT", head: "COMMIT", line: statements.at(-1)?.line ?? 1 };
    for (const statement of [...statements, end]) {
      const here = `${name}:${statement.line}`;
      const skipped = whySkipped(statement, shadow);
      if (skipped && !/^(GRANT|REVOKE) /.test(statement.head))
        warnings.push(`${here} was not rehearsed, as ${skipped}.`);
      if (skipped) continue;
      const keepsRows = /^(VACUUM|CLUSTER)\b/.test(statement.head);
      if (keepsRows) await files.look(false);
      const refusal = await runner.run(statement);
      if (keepsRows) await files.look(true);
      place = here;
      if (!refusal) continue;
      const extension = extensionOf(statement.sql);
      if (extension && refusal.sqlState !== "42710" && facts.availableExtensions.includes(extension))
        throw missingExtension(extension, refusal.message);
      if (needsRows(statement, refusal) || lacksRole(refusal, shadow)) {
        warnings.push(
          `${here} fails on the shadow, which lacks the source's rows and may lack its roles: ${refusal.message}`,
        );
        continue;
      }
      const { message, sqlState } = refusal;
      return {
        refusal: message,
        refusedAt: { file: name, line: statement.line, sqlState, saferWay: wayAroundRefusal(message) },
      };
    }
  }
  await files.look(false);
  return { refusal: null, refusedAt: null };
}
