import type { ValueType } from "../../engine/catalog/catalog.ts";
import type { ConvertedDefault } from "../../engine/table/alter-plan.ts";
import type { ColumnFormat } from "../../engine/table/layout.ts";
import { createColumn } from "../encode/column.ts";
import { nativeToLiteral } from "../encode/literal.ts";
import { parseTarget } from "../encode/target-type.ts";

export interface DefaultRequest {
  format: ColumnFormat;
  /** The value that Postgres stored for earlier rows, as it prints it. */
  text: string;
  rules: "all" | "clickpipes";
}

/** A literal goes into DDL, whose size ClickHouse caps, and into the table's item in DynamoDB. */
const LONGEST_LITERAL_BYTES = 64 * 1024;

const NUMBERS = new Set(["float4", "float8", "numeric"]);
const GEOMETRIC = new Set(["point", "line", "lseg", "box", "path", "polygon", "circle"]);

function omittedByClickPipes({ base, delimiter }: ValueType, text: string): string | undefined {
  if (delimiter !== undefined) return "an array";
  if (base === "bytea") return "a bytea value";
  if (base === "interval") return "an interval";
  if (base === "time" || base === "timetz") return "a time of day";
  if (GEOMETRIC.has(base)) return "a geometric value";
  return NUMBERS.has(base) && /^(NaN|-?Infinity)$/.test(text) ? "a non-finite number" : undefined;
}

function encodeOne(format: ColumnFormat, text: string): { literal: string; unfit: boolean } {
  const column = createColumn(format, { bytes: 0 });
  const bytes = Buffer.from(text);
  column.write(bytes, 0, bytes.length);
  const literal = nativeToLiteral(Buffer.concat(column.take()), parseTarget(format.target), format.nullable);
  return { literal, unfit: column.unfit > 0 };
}

/** The value goes through the row encoder, so a default cannot disagree with a row. */
export function convertDefault({ format, text, rules }: DefaultRequest): ConvertedDefault {
  const kind = rules === "clickpipes" ? omittedByClickPipes(format.source, text) : undefined;
  if (kind) return { omitted: `ClickPipes' rules do not carry ${kind}` };

  const { literal, unfit } = encodeOne(format, text);
  if (Buffer.byteLength(literal) > LONGEST_LITERAL_BYTES) {
    return { omitted: `its literal is longer than ${LONGEST_LITERAL_BYTES / 1024} KiB` };
  }
  return { literal, unfit };
}

/** A value as Postgres prints it, as a ClickHouse literal. */
export const literalOf = (format: ColumnFormat, text: string): string => encodeOne(format, text).literal;
