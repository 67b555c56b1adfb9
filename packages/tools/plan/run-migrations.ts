// Runs the migrations on the shadow, and notes all that Postgres refuses and all that the shadow cannot show.
import { someNames } from "../../common/finding.ts";
import { refusedWrites } from "../../postgres/catalog/refused-writes.ts";
import type { Migration } from "./migration-files.ts";
import type { Plan } from "./report.ts";
import { extensionOf, missingExtension, type Refusal } from "./shadow/gaps.ts";
import { isAboutRights } from "./shadow/migrator.ts";
import type { Shadow } from "./shadow/prepare.ts";
import type { Watch } from "./shadow/watch.ts";
import { readScript, type Statement } from "./statements.ts";

export type MigrationResult = Omit<Plan, "tables" | "unions" | "brokenViews">;

const ALREADY_THERE = "42710";
/** What RAISE EXCEPTION and ASSERT give. */
const RAISED_BY_CODE = /^P0/;

const KEEP_AN_IDENTITY =
  "Swap the key in one statement: ALTER TABLE … DROP CONSTRAINT …, ADD PRIMARY KEY …; or run ALTER TABLE … REPLICA IDENTITY FULL before you drop it, and REPLICA IDENTITY DEFAULT once the new one is there.";

/** Safer ways, by Postgres's message. The first match wins. */
const FOR_REFUSALS: [RegExp, string][] = [
  [/does not have a replica identity/, KEEP_AN_IDENTITY],
  [/to unlogged because it is part of a publication/, "Take the table out of `tables`, and deploy that first."],
  [
    /replica identity/i,
    "Keep the publication's row filter within the table's key, and the key within its column list.",
  ],
  [/publication/, "Change the publication's row filter or column list first, in the same transaction."],
  [/at or near "[$:]"/, "Fill in the file's placeholders, and pipe the result to `walhouse plan -`."],
];

const wayAroundRefusal = (message: string): string | null =>
  FOR_REFUSALS.find(([pattern]) => pattern.test(message))?.[1] ?? null;

const refusedWritesWarning = (table: string, reason: string, place: string): string =>
  `After ${place}, Postgres refuses the application's updates and deletes on ${table}, since ${reason}. That lasts until a later statement mends it, or a poll takes the table out of the publication. ${KEEP_AN_IDENTITY}`;

const newLabelWarning = (place: string): string =>
  `${place} uses an enum label that is added in the same file. Postgres refuses that if your tool runs the file in one transaction. Add the label in a migration of its own.`;

/** These are for psql, which alone knows what to do with them. */
function whyNotSent({ head, takesRows }: Statement): string | undefined {
  if (head.startsWith("\\")) return "it is a command of psql's";
  return takesRows ? "only psql can send its rows" : undefined;
}

class Run {
  readonly outcome: MigrationResult = {
    refusal: null,
    refusedAt: null,
    refusedWrites: [],
    complete: true,
    warnings: [],
  };
  readonly #shadow: Shadow;
  readonly #watch: Watch;
  /** Where the last statement that ran stands. */
  #place = { file: "", line: 0 };

  constructor(shadow: Shadow, watch: Watch) {
    this.#shadow = shadow;
    this.#watch = watch;
  }

  /** The application's writes meet the schema as each commit leaves it, whatever a later one mends. */
  async watchRefusedWrites(pipe: string): Promise<void> {
    const read = (): ReturnType<typeof refusedWrites> =>
      this.#shadow.database.session((session) => refusedWrites(session, pipe));
    const known = new Set((await read()).map(({ table }) => table));
    this.#shadow.runner.onCommit = async () => {
      for (const { table, reason } of await read()) {
        if (known.has(table)) continue;
        known.add(table);
        this.outcome.refusedWrites.push({ table, reason, ...this.#place });
        this.outcome.warnings.push(refusedWritesWarning(table, reason, `${this.#place.file}:${this.#place.line}`));
      }
    };
  }

  /** Returns whether Postgres would take all of it. */
  async migrate({ name: file, sql }: Migration): Promise<boolean> {
    const { statements, omittedAt, unclearDownAt } = readScript(sql);
    if (statements.length === 0) this.outcome.warnings.push(`${file} has no statement to run.`);
    for (const line of omittedAt) this.#cannotTell(`${file}:${line} stands for a step that is not SQL.`);
    if (unclearDownAt)
      this.#cannotTell(
        `${file}:${unclearDownAt} is taken to begin the way back, so the rest of the file is not planned. psql and most tools would run it.`,
      );
    const end = { sql: "COMMIT", head: "COMMIT", line: statements.at(-1)?.line ?? 1 };
    for (const statement of [...statements, end]) {
      const { line } = statement;
      const refusal = await this.#rehearse(statement, `${file}:${line}`);
      this.#place = { file, line };
      if (!refusal) continue;
      this.outcome.refusal = refusal.message;
      this.outcome.refusedAt = { file, line, sqlState: refusal.sqlState, saferWay: wayAroundRefusal(refusal.message) };
      return false;
    }
    return true;
  }

  /** Returns a refusal that the source would give too. */
  async #rehearse(statement: Statement, place: string): Promise<Refusal | undefined> {
    const { runner, gaps, facts } = this.#shadow;
    const unsent = whyNotSent(statement);
    if (unsent) this.#cannotTell(`${place} was not rehearsed, as ${unsent}.`);
    if (unsent || isAboutRights(statement)) {
      gaps.addMadeBy(statement, place);
      return undefined;
    }

    runner.onNewLabel = () => void this.outcome.warnings.push(newLabelWarning(place));
    const { refusal, read } = await this.#watch.run(statement);
    if (!refusal) {
      if (read.length > 0)
        this.#cannotTell(
          `${place} reads ${someNames(read)}, whose rows the shadow lacks. It may do something else on the source.`,
        );
      return undefined;
    }
    const extension = extensionOf(statement.sql);
    if (extension && refusal.sqlState !== ALREADY_THERE && facts.availableExtensions.includes(extension))
      throw missingExtension(extension, refusal.message);
    const objectsToRows = read.length > 0 && RAISED_BY_CODE.test(refusal.sqlState);
    const lacking = objectsToRows ? "the source's rows" : gaps.explain(statement, refusal);
    if (!lacking) return refusal;
    this.#cannotTell(`${place} fails on the shadow, which lacks ${lacking}: ${refusal.message}`);
    gaps.addMadeBy(statement, place);
    return undefined;
  }

  #cannotTell(warning: string): void {
    this.outcome.complete = false;
    this.outcome.warnings.push(warning);
  }
}

/** It stops at the first statement that Postgres would refuse. */
export async function runMigrations(
  shadow: Shadow,
  watch: Watch,
  pipe: string,
  migrations: Migration[],
): Promise<MigrationResult> {
  const run = new Run(shadow, watch);
  await run.watchRefusedWrites(pipe);
  for (const migration of migrations) if (!(await run.migrate(migration))) break;
  await watch.finish();
  return run.outcome;
}
