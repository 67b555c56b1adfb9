// The shadow's tables are empty, so their counters cannot show that a migration updates them. A trigger for each
// statement can.
import type pg from "pg";
import type { TableSnapshot } from "../../../engine/catalog/catalog.ts";
import type { Statement } from "../statements.ts";

const MARK = "walhouse plan saw";

const REPORTER = `
  CREATE SCHEMA walhouse_plan;
  CREATE FUNCTION walhouse_plan.report() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE INFO '${MARK} % %', TG_OP, TG_ARGV[0]; RETURN NULL; END $$`;

/** A statement fires only the triggers of the table that it names, which may be a partition or a parent. */
const triggersFor = (oid: number): string => `DO $$ DECLARE named regclass; BEGIN
  FOR named IN WITH RECURSIVE up(oid) AS (SELECT ${oid}::oid UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = oid)
    SELECT oid FROM pg_class WHERE relkind <> 'm' AND oid IN (TABLE up UNION SELECT relid FROM pg_partition_tree(${oid})) LOOP
    EXECUTE format('CREATE TRIGGER walhouse_plan_${oid} BEFORE INSERT OR UPDATE OR DELETE ON %s EXECUTE FUNCTION walhouse_plan.report(${oid})', named);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER walhouse_plan_${oid}', named);
  END LOOP; END $$`;

const ENABLE_AGAIN = `DO $$ DECLARE ours record; BEGIN
  FOR ours IN SELECT tgrelid::regclass AS named, tgname FROM pg_trigger WHERE tgname ~ '^walhouse_plan_' AND tgenabled <> 'A' LOOP
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', ours.named, ours.tgname);
  END LOOP; END $$`;

/** What must follow a statement, so that no write goes unseen. A plain refresh shows by the new file that it makes. */
export function toKeepWatching({ sql, head }: Statement): string[] {
  if (head.startsWith("REFRESH MATERIALIZED VIEW CONCURRENTLY ")) return [sql.replace(/\bCONCURRENTLY\b/i, "")];
  return /\b(EN|DIS)ABLE\s+TRIGGER\b/i.test(sql) ? [ENABLE_AGAIN] : [];
}

export interface Writes {
  inserted: Set<number>;
  changed: Set<number>;
}

/** The sets fill with the OIDs of the tables with no key that `client` goes on to write to. */
export async function watchWrites(client: pg.Client, tables: TableSnapshot[]): Promise<Writes> {
  const writes: Writes = { inserted: new Set(), changed: new Set() };
  const watched = tables.filter(({ keyless }) => keyless);
  if (watched.length === 0) return writes;
  await client.query([REPORTER, ...watched.map(({ oid }) => triggersFor(oid))].join(";"));
  client.on("notice", ({ message = "" }) => {
    const [operation, oid] = message.startsWith(MARK) ? message.split(" ").slice(-2) : [];
    if (operation) writes[operation === "INSERT" ? "inserted" : "changed"].add(Number(oid));
  });
  return writes;
}
