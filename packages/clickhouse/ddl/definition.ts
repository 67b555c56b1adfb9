import { quoteText } from "../quote.ts";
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
  columns: ColumnDefinition[];
  /** Indexes, projections and constraints, each with its keyword. */
  elements: string[];
  sampleBy?: string;
  ttl?: string;
  settings: string[];
  /** As a literal. */
  comment?: string;
}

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
export function parseCreate(sql: string): Omit<TableDefinition, "name" | "uuid" | "engine"> {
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

export async function readDefinition(target: Target, name: string): Promise<TableDefinition | undefined> {
  const [row] = await target.query<{ uuid: string; engine: string; sql: string }>(
    `SELECT toString(uuid) AS uuid, engine, create_table_query AS sql FROM system.tables
     WHERE database = currentDatabase() AND name = ${quoteText(name)}`,
  );
  return row && { name, uuid: row.uuid, engine: row.engine, ...parseCreate(row.sql) };
}
