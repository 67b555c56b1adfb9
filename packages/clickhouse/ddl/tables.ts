import { WalhouseError } from "../../core/errors.ts";
import { type Layout, metadataNames } from "../../core/table/layout.ts";
import type { ExistingTable, NameChange } from "../../core/table/placement.ts";
import { quoteName, quoteText } from "../quote.ts";
import type { Target } from "../target.ts";
import { parseCreate } from "./definition.ts";
import { alterSql, ownerComment, TABLE_FORMAT } from "./statements.ts";

export interface ListedTable extends ExistingTable {
  ttl?: string;
}

/** With `anyStage`, the tables of a deployed pipe of the same name count as ours too. */
export async function listTables(target: Target, owner: string, anyStage = false): Promise<ListedTable[]> {
  const owners = owner.replace(/\W/g, "\\$&") + (anyStage ? "( of [^']+)?" : "");
  const mark = quoteText(`COMMENT 'walhouse format (\\d+), pipe ${owners}'`);
  const rows = await target.query<{ name: string; uuid: string; format: string; engine: string }>(
    `SELECT name, toString(uuid) AS uuid, extract(create_table_query, ${mark}) AS format,
       if(engine_full LIKE '% TTL %', engine_full, '') AS engine
     FROM system.tables WHERE database = currentDatabase()`,
  );
  const newer = rows.find(({ format }) => Number(format) > TABLE_FORMAT);
  if (newer) throw new WalhouseError("FORMAT_UNKNOWN", `ClickHouse table ${newer.name} has format ${newer.format}`);
  return rows.map(({ name, uuid, format, engine }) => ({
    name,
    uuid,
    ours: format !== "",
    ttl: engine ? parseCreate(`() ${engine}`).ttl : undefined,
  }));
}

/** For a table whose comment a user has replaced. */
export function markAsOurs(target: Target, name: string, { metadataPrefix }: Layout, owner: string): Promise<void> {
  const version = quoteName(metadataNames(metadataPrefix).version);
  return target.command(alterSql(name, [`COMMENT COLUMN ${version} ${quoteText(ownerComment(owner))}`]));
}

export function moveSql({ kind, from, to }: NameChange): string {
  const [a, b] = [quoteName(from), quoteName(to)];
  return kind === "rename" ? `RENAME TABLE ${a} TO ${b}` : `EXCHANGE TABLES ${a} AND ${b}`;
}

export const dropTable = (target: Target, name: string): Promise<void> =>
  target.command(`DROP TABLE IF EXISTS ${quoteName(name)} SETTINGS max_table_size_to_drop = 0`);
