// Which tables of the database are this pipe's.
//
// A comment that names the pipe proves nothing, since CREATE TABLE … AS copies it, and a table that a user renames to
// keep it still has it. So once a table has its name, it gets a seal: a comment with its UUID and a digest of that
// name. A copy has another UUID, and a renamed table another name.
import { hash } from "node:crypto";
import { type Problem, toError, WalhouseError } from "../../common/errors.ts";
import { type Layout, metadataNames } from "../../engine/table/layout.ts";
import { type ExistingTable, isScratch, type NameChange, scratchName } from "../../engine/table/placement.ts";
import { quoteName, quoteText, textList } from "../quote.ts";
import type { Target } from "../target.ts";
import { parseCreate } from "./definition.ts";
import { alterSql, ownerComment, TABLE_FORMAT } from "./statements.ts";

export interface ListedTable extends ExistingTable {
  /** Whether it has the seal of another table of its name, as one that was restored from a backup has. */
  restored: boolean;
  /** Whether it bears this pipe's mark, and no seal that belongs to another table. */
  isMarked: boolean;
  isView: boolean;
  /** Whether it is on local disks, and nothing says whether its inserts are synced to them. */
  lacksFsync: boolean;
  ttl?: string;
}

type Identified = Pick<ExistingTable, "name" | "uuid">;

export const nameDigest = (name: string): string => hash("sha1", name).slice(0, 12);
const sealOf = ({ name, uuid }: Identified): string => `${nameDigest(name)} ${uuid}`;

/** The seal goes on the version column, since users may replace the table's own comment. */
export function sealCommand(table: Identified, layout: Pick<Layout, "metadataPrefix">, owner: string): string {
  const comment = quoteText(`${ownerComment(owner)}, seal ${sealOf(table)}`);
  return `COMMENT COLUMN ${quoteName(metadataNames(layout.metadataPrefix).version)} ${comment}`;
}

export const sealSql = (table: Identified, layout: Pick<Layout, "metadataPrefix">, owner: string): string =>
  alterSql(table.name, [sealCommand(table, layout, owner)]);

/** The tables and views of the database that meet a condition on `system.tables`, whoever's they are. */
export const tablesWhere = (target: Target, condition = "1"): Promise<(Identified & { comment: string })[]> =>
  target.query(
    `SELECT name, toString(uuid) AS uuid, comment FROM system.tables WHERE database = currentDatabase() AND ${condition}`,
  );

export interface ListOptions {
  /** The tables of a deployed pipe of the same name count as ours too. */
  anyStage?: boolean;
  /** Lists only the scratch tables, those with these UUIDs, and those with these names, with or without a `__suffix`. */
  only?: { names: string[]; uuids: string[] };
}

/** ClickHouse applies a condition on the name before it prints each table's definition, which is most of the cost. */
function conditionFor({ names, uuids }: NonNullable<ListOptions["only"]>): string {
  return `name IN (SELECT name FROM system.tables WHERE database = currentDatabase() AND (
    startsWith(name, ${quoteText(scratchName(""))}) OR toString(uuid) IN (${textList(uuids)})
    OR name IN (${textList(names)}) OR replaceRegexpOne(name, '__[a-z]+$', '') IN (${textList(names)})))`;
}

export async function listTables(
  target: Target,
  owner: string,
  { anyStage, only }: ListOptions = {},
): Promise<ListedTable[]> {
  const owners = owner.replace(/\W/g, "\\$&") + (anyStage ? "(?: of [^',]+)?" : "");
  const mark = quoteText(`COMMENT 'walhouse format (\\d+), pipe ${owners}(?:, seal ([^']+))?'`);
  const rows = await target.query<
    Identified & { marks: [format: string, seal: string][]; withTtl: string; kind: string }
  >(
    `SELECT name, toString(uuid) AS uuid, extractAllGroupsVertical(create_table_query, ${mark}) AS marks,
       if(engine_full LIKE '% TTL %', engine_full, '') AS withTtl,
       if(engine = 'ReplacingMergeTree' AND engine_full NOT LIKE '%fsync_after_insert%', 'unsynced', engine) AS kind
     FROM system.tables WHERE database = currentDatabase()${only ? ` AND ${conditionFor(only)}` : ""}`,
  );
  return rows.map(({ name, uuid, marks, withTtl, kind }) => {
    const newer = marks.find(([format]) => Number(format) > TABLE_FORMAT);
    if (newer) throw new WalhouseError("FORMAT_UNKNOWN", `ClickHouse table ${name} has format ${newer[0]}`);
    const seal = marks.find(([, text]) => text)?.[1];
    const ours = marks.length > 0 && (isScratch(name) || seal === sealOf({ name, uuid }));
    const restored = !ours && seal?.startsWith(nameDigest(name)) === true;
    const ttl = withTtl ? parseCreate(`() ${withTtl}`).ttl : undefined;
    return {
      name,
      uuid,
      ours,
      restored,
      isMarked: ours || (marks.length > 0 && !seal),
      isView: kind === "View",
      lacksFsync: kind === "unsynced",
      ttl,
    };
  });
}

/** The longest name of a file, less what ClickHouse adds to it when it drops a table: a UUID, two dots and ".sql". */
const LONGEST_NAMES_BYTES = 255 - 42;

/** ClickHouse names a table's file by its database and itself, with three characters for each unusual byte. */
export function whyTooLong({ database }: Pick<Target, "database">, name: string): Problem | undefined {
  const length = Buffer.from(database + name)
    .toString("latin1")
    .replace(/\W/g, "%00").length;
  const message = `The name ${name} is too long for a table in ClickHouse`;
  return length > LONGEST_NAMES_BYTES ? { code: "NAME_TOO_LONG", message } : undefined;
}

export function requireNameFits(target: Pick<Target, "database">, name: string): void {
  const problem = whyTooLong(target, name);
  if (problem) throw toError(problem);
}

export function moveSql({ kind, from, to }: NameChange): string {
  const a = quoteName(from);
  const b = quoteName(to);
  return kind === "rename" ? `RENAME TABLE ${a} TO ${b}` : `EXCHANGE TABLES ${a} AND ${b}`;
}

export const dropTable = (target: Target, name: string): Promise<void> =>
  target.command(`DROP TABLE IF EXISTS ${quoteName(name)} SETTINGS max_table_size_to_drop = 0`);

export const dropViewSql = (name: string): string =>
  `DROP VIEW IF EXISTS ${quoteName(name)} SETTINGS check_table_dependencies = 0`;
