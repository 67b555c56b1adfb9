// On the source, rows and counters show what a migration has done to a table's contents. The shadow's tables are empty,
// so it is seen in other ways: by a trigger for each statement, by the tables' files, and by the count of scans.

import type pg from "pg";
import { hasKey, type TableSnapshot } from "../../../engine/catalog/catalog.ts";
import type { Statement } from "../statements.ts";
import type { Refusal } from "./gaps.ts";
import type { Shadow } from "./prepare.ts";

const MARK = "walhouse plan saw";

const REPORTER = `
  CREATE SCHEMA walhouse_plan;
  CREATE FUNCTION walhouse_plan.report() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE INFO '${MARK} % %', TG_OP, TG_ARGV[0]; RETURN NULL; END $$`;

/** A write fires only the triggers of the table that it names, which may be a partition or a parent. */
const familyOf = (oid: number): string => `
  WITH RECURSIVE up(oid) AS (SELECT ${oid}::oid UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = oid)
  TABLE up UNION SELECT relid FROM pg_partition_tree(${oid})`;

/** The tables of an extension are not the migrator's, so no migration writes to them. */
const triggerSql = (
  name: string,
  events: string,
  tables: string,
  oid: number,
): string => `DO $$ DECLARE named regclass; BEGIN
  FOR named IN SELECT oid FROM pg_class WHERE relkind <> 'm' AND pg_has_role(relowner, 'USAGE') AND oid IN (${tables}) LOOP
    EXECUTE format('CREATE TRIGGER walhouse_plan_${name} BEFORE ${events} ON %s EXECUTE FUNCTION walhouse_plan.report(${oid})', named);
  END LOOP; END $$`;

/** Writes to a table with a key are streamed, and so are of no concern to a plan. */
const triggersFor = ({ oid, key }: TableSnapshot): string[] => [
  triggerSql("truncate", "TRUNCATE", String(oid), oid),
  ...(hasKey({ key }) ? [] : [triggerSql(String(oid), "INSERT OR UPDATE OR DELETE", familyOf(oid), oid)]),
];

const ENABLE_TRIGGERS = `DO $$ DECLARE ours record; BEGIN
  FOR ours IN SELECT tgrelid::regclass AS named, tgname FROM pg_trigger WHERE tgname ~ '^walhouse_plan_' AND tgenabled <> 'A' LOOP
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', ours.named, ours.tgname);
  END LOOP; END $$`;

/** What must follow a statement, so that no write goes unseen. A plain refresh shows by the new file that it makes. */
function toKeepWatching({ sql, head }: Statement): string[] {
  if (head.startsWith("REFRESH MATERIALIZED VIEW CONCURRENTLY ")) return [sql.replace(/\bCONCURRENTLY\b/i, "")];
  return /\b(EN|DIS)ABLE\s+TRIGGER\b/i.test(sql) ? [ENABLE_TRIGGERS] : [];
}

const FILES = "SELECT oid, relfilenode AS file FROM pg_class WHERE relkind = 'r' AND oid >= 16384";
/** These give a table a new file with the same rows. Empty, it looks like one whose rows have been replaced. */
const KEEPS_ROWS = /^(VACUUM|CLUSTER)\b/;

/** These can run any statement, and choose which by the rows that they find. */
const RUNS_CODE = /^(DO|CALL|SELECT|WITH)\b/;

/** Each table, and each index under its table's name. */
const SCANNABLE = `
  SELECT c.oid, nspname || '.' || t.relname AS name FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid
  JOIN pg_class t ON t.oid = coalesce(indrelid, c.oid) JOIN pg_namespace n ON n.oid = t.relnamespace
  WHERE t.relkind IN ('r', 'm') AND t.oid >= 16384`;

/** A session's counts move to the server's between its transactions. They outlast a table that the transaction drops. */
const SCANS = `
  SELECT pg_stat_get_numscans(oid) + pg_stat_get_xact_numscans(oid) AS scans
  FROM pg_stat_clear_snapshot(), unnest($1::oid[]) WITH ORDINALITY AS each(oid, place) ORDER BY place`;

export class Watch {
  /** The tables with no key that were inserted into, and those that were updated or deleted from. */
  readonly inserted = new Set<number>();
  readonly changed = new Set<number>();
  /** The tables that were truncated as a whole, even if that was rolled back. */
  readonly truncated = new Set<number>();
  /** The tables and partitions that have got a new file from a statement other than VACUUM or CLUSTER. */
  readonly replaced = new Set<number>();
  readonly #client: pg.Client;
  readonly #runner: Shadow["runner"];
  #files = new Map<number, number>();

  constructor({ client, runner }: Shadow) {
    this.#client = client;
    this.#runner = runner;
  }

  async start(tables: TableSnapshot[]): Promise<void> {
    await this.#client.query([REPORTER, ...tables.flatMap(triggersFor), ENABLE_TRIGGERS].join(";"));
    this.#client.on("notice", ({ message = "" }) => {
      if (!message.startsWith(MARK)) return;
      const [operation, oid] = message.split(" ").slice(-2);
      const seen = operation === "INSERT" ? this.inserted : operation === "TRUNCATE" ? this.truncated : this.changed;
      seen.add(Number(oid));
    });
    await this.#lookAtFiles({ keptRows: true });
  }

  /** `read` are the tables that code has read. What it did may depend on their being empty. */
  async run(statement: Statement): Promise<{ refusal?: Refusal; read: string[] }> {
    const keepsRows = KEEPS_ROWS.test(statement.head);
    if (keepsRows) await this.#lookAtFiles({ keptRows: false });
    const readSince = RUNS_CODE.test(statement.head) ? await this.#countScans() : undefined;
    const refusal = await this.#runner.run(statement);
    const read = (await readSince?.()) ?? [];
    if (keepsRows) await this.#lookAtFiles({ keptRows: true });
    if (!refusal) for (const sql of toKeepWatching(statement)) await this.#runner.run({ sql, head: "", line: 0 });
    return { refusal, read };
  }

  finish(): Promise<void> {
    return this.#lookAtFiles({ keptRows: false });
  }

  /** `keptRows` is said of all that ran since the last look. */
  async #lookAtFiles({ keptRows }: { keptRows: boolean }): Promise<void> {
    const { rows } = await this.#client.query<{ oid: number; file: number }>(FILES);
    for (const { oid, file } of rows) if (!keptRows && this.#files.get(oid) !== file) this.replaced.add(oid);
    this.#files = new Map(rows.map(({ oid, file }) => [oid, file]));
  }

  /** Returns a function that names the tables which have been scanned since. */
  async #countScans(): Promise<() => Promise<string[]>> {
    const { rows: relations } = await this.#client.query<{ oid: number; name: string }>(SCANNABLE);
    const count = async (): Promise<number[]> => {
      const { rows } = await this.#client.query<{ scans: string }>(SCANS, [relations.map(({ oid }) => oid)]);
      return rows.map(({ scans }) => Number(scans));
    };
    const before = await count();
    return async () => {
      const after = await count();
      return [...new Set(relations.flatMap(({ name }, at) => ((after[at] ?? 0) > (before[at] ?? 0) ? [name] : [])))];
    };
  }
}
