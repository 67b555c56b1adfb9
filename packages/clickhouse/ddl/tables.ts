// Which tables of the database are this pipe's.
//
// A comment that names the pipe proves nothing, since CREATE TABLE … AS copies it, and a table that a user renames to
// keep it still has it. So once a table has its name, it gets a seal: a comment with its UUID and a digest of that
// name. A copy has another UUID, and a renamed table another name.
import { hash } from "node:crypto";
import { WalhouseError } from "../../common/errors.ts";
import { type Layout, metadataNames } from "../../engine/table/layout.ts";
import { type ExistingTable, isScratch, type NameChange } from "../../engine/table/placement.ts";
import { quoteName, quoteText } from "../quote.ts";
import type { Target } from "../target.ts";
import { parseCreate } from "./definition.ts";
import { alterSql, ownerComment, TABLE_FORMAT } from "./statements.ts";

export interface ListedTable extends ExistingTable {
  /** Whether it has the seal of another table of its name, as one that was restored from a backup has. */
  restored: boolean;
  ttl?: string;
}

type Identified = Pick<ExistingTable, "name" | "uuid">;

const nameDigest = (name: string): string => hash("sha1", name).slice(0, 12);
const sealOf = ({ name, uuid }: Identified): string => `${nameDigest(name)} ${uuid}`;

/** The seal goes on the version column, since users may replace the table's own comment. */
export function sealSql(table: Identified, { metadataPrefix }: Pick<Layout, "metadataPrefix">, owner: string): string {
  const comment = quoteText(`${ownerComment(owner)}, seal ${sealOf(table)}`);
  return alterSql(table.name, [`COMMENT COLUMN ${quoteName(metadataNames(metadataPrefix).version)} ${comment}`]);
}

/** With `anyStage`, the tables of a deployed pipe of the same name count as ours too. */
export async function listTables(target: Target, owner: string, anyStage = false): Promise<ListedTable[]> {
  const owners = owner.replace(/\W/g, "\\$&") + (anyStage ? "(?: of [^',]+)?" : "");
  const mark = quoteText(`COMMENT 'walhouse format (\\d+), pipe ${owners}(?:, seal ([^']+))?'`);
  const rows = await target.query<Identified & { marks: [format: string, seal: string][]; engine: string }>(
    `SELECT name, toString(uuid) AS uuid, extractAllGroupsVertical(create_table_query, ${mark}) AS marks,
       if(engine_full LIKE '% TTL %', engine_full, '') AS engine
     FROM system.tables WHERE database = currentDatabase()`,
  );
  return rows.map(({ name, uuid, marks, engine }) => {
    const newer = marks.find(([format]) => Number(format) > TABLE_FORMAT);
    if (newer) throw new WalhouseError("FORMAT_UNKNOWN", `ClickHouse table ${name} has format ${newer[0]}`);
    const seal = marks.find(([, text]) => text)?.[1];
    const ours = marks.length > 0 && (isScratch(name) || seal === sealOf({ name, uuid }));
    const restored = !ours && seal?.startsWith(nameDigest(name)) === true;
    return { name, uuid, ours, restored, ttl: engine ? parseCreate(`() ${engine}`).ttl : undefined };
  });
}

export function moveSql({ kind, from, to }: NameChange): string {
  const [a, b] = [quoteName(from), quoteName(to)];
  return kind === "rename" ? `RENAME TABLE ${a} TO ${b}` : `EXCHANGE TABLES ${a} AND ${b}`;
}

export const dropTable = (target: Target, name: string): Promise<void> =>
  target.command(`DROP TABLE IF EXISTS ${quoteName(name)} SETTINGS max_table_size_to_drop = 0`);
