import { textList } from "../quote.ts";
import type { Target } from "../target.ts";
import { nameIn, splitAt, splitList, topLevel } from "./sql-text.ts";

export interface ColumnDefinition {
  name: string;
  /** All that follows the name. */
  sql: string;
  type: string;
  /** As in `MATERIALIZED lower(email)`. */
  computed?: { kind: string; expression: string };
  /** Its comment, codec, statistics, TTL and settings, each with its keyword. */
  options: string[];
}

/** A table as ClickHouse has it, with whatever users have added. */
export interface TableDefinition {
  name: string;
  uuid: string;
  engine: string;
  /** Every version counts. It is null where ClickHouse does not know, as for a view. */
  storedRows: number | null;
  columns: ColumnDefinition[];
  /** Indexes, projections and constraints, each with its keyword. */
  elements: string[];
  sampleBy?: string;
  ttl?: string;
  settings: string[];
  /** As a literal. */
  comment?: string;
}

/** What `system.tables` has in columns of their own. */
type Listed = "name" | "uuid" | "engine" | "storedRows";

const COMPUTED = ["DEFAULT", "MATERIALIZED", "ALIAS", "EPHEMERAL"];
const OPTIONS = ["COMMENT", "CODEC", "STATISTICS", "TTL", "SETTINGS"];

function parseColumn(element: string): ColumnDefinition {
  const [quotedName = ""] = topLevel(element);
  const sql = element.slice(quotedName.length).trim();
  const [type, ...parts] = splitAt(sql, [...COMPUTED, ...OPTIONS]);
  const computed = parts.find(({ mark }) => COMPUTED.includes(mark));
  return {
    name: nameIn(quotedName) ?? "",
    sql,
    type: type?.text ?? "",
    computed: computed && { kind: computed.mark, expression: computed.text },
    options: parts.flatMap(({ mark, text }) => (OPTIONS.includes(mark) ? `${mark} ${text}` : [])),
  };
}

/** ClickHouse prints keywords in capitals, and the name of every column that it defines in backticks. */
export function parseCreate(sql: string): Omit<TableDefinition, Listed> {
  const pieces = topLevel(sql);
  const place = pieces.findIndex((piece) => piece.startsWith("("));
  const elements = splitList(pieces[place]?.slice(1, -1) ?? "");
  const clauses = splitAt(pieces.slice(place + 1).join(""), ["SAMPLE", "TTL", "SETTINGS", "COMMENT"]);
  const clause = (keyword: string): string | undefined => clauses.find(({ mark }) => mark === keyword)?.text;
  return {
    columns: elements.filter((element) => element.startsWith("`")).map(parseColumn),
    elements: elements.filter((element) => !element.startsWith("`")),
    sampleBy: clause("SAMPLE")?.replace(/^BY /, ""),
    ttl: clause("TTL"),
    settings: splitList(clause("SETTINGS") ?? ""),
    comment: clause("COMMENT"),
  };
}

/** By name. Most of a query's cost does not depend on how many tables it asks for. */
export async function readDefinitions(target: Target, names: string[]): Promise<Map<string, TableDefinition>> {
  const rows = await target.query<Pick<TableDefinition, Listed> & { sql: string }>(
    `SELECT name, toString(uuid) AS uuid, engine, toFloat64(total_rows) AS storedRows, create_table_query AS sql
     FROM system.tables WHERE database = currentDatabase() AND name IN (${textList(names)})`,
  );
  return new Map(rows.map(({ sql, ...listed }) => [listed.name, { ...listed, ...parseCreate(sql) }]));
}

export const readDefinition = async (target: Target, name: string): Promise<TableDefinition | undefined> =>
  (await readDefinitions(target, [name])).get(name);
