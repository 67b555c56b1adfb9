import { refusedWrites } from "../../postgres/catalog/refused-writes.ts";
import { newLabelWarning, refusedWritesWarning, wayAroundRefusal } from "./advice.ts";
import type { Migration } from "./migration-files.ts";
import type { Plan } from "./report.ts";
import { isAboutRights, whatIsLacking, whySkipped } from "./shadow/differences.ts";
import type { FileWatch } from "./shadow/file-watch.ts";
import { extensionOf, missingExtension } from "./shadow/restore.ts";
import type { ScriptRunner } from "./shadow/script-runner.ts";
import type { Shadow, SourceFacts } from "./shadow/shadow.ts";
import { toKeepWatching } from "./shadow/write-watch.ts";
import { splitStatements } from "./statements.ts";

interface Stage {
  shadow: Shadow;
  runner: ScriptRunner;
  facts: SourceFacts;
  pipe: string;
  unreadable: string[];
  warnings: string[];
  files: FileWatch;
}

/** Runs the migrations on the shadow, up to the first statement that Postgres refuses. */
export async function runMigrations(
  stage: Stage,
  migrations: Migration[],
): Promise<Pick<Plan, "refusal" | "refusedAt">> {
  const { shadow, runner, facts, pipe, unreadable, warnings, files } = stage;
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
      if (isAboutRights(statement)) continue;
      if (skipped) {
        warnings.push(`${here} was not rehearsed, as ${skipped}.`);
        continue;
      }
      runner.onNewLabel = () => void warnings.push(newLabelWarning(here));
      const keepsRows = /^(VACUUM|CLUSTER)\b/.test(statement.head);
      if (keepsRows) await files.look(false);
      const refusal = await runner.run(statement);
      if (keepsRows) await files.look(true);
      place = here;
      if (!refusal) {
        for (const sql of toKeepWatching(statement)) await runner.run({ sql, head: "", line: 0 });
        continue;
      }
      const extension = extensionOf(statement.sql);
      if (extension && refusal.sqlState !== "42710" && facts.availableExtensions.includes(extension))
        throw missingExtension(extension, refusal.message);
      const lacking = whatIsLacking(statement, refusal, shadow, unreadable);
      if (lacking) {
        warnings.push(`${here} fails on the shadow, which lacks ${lacking}: ${refusal.message}`);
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
