import type { ColumnFormat } from "../../engine/table/layout.ts";
import { ArrayColumn } from "./array-column.ts";
import { binaryCodecFor } from "./binary.ts";
import type { Codec } from "./codec.ts";
import { ExactNumberCodec } from "./exact-number.ts";
import { FloatCodec } from "./float.ts";
import { hstoreCodec } from "./hstore.ts";
import { type Column, ScalarColumn } from "./scalar-column.ts";
import { boolCodec, byteaCodec, textCodec, uuidCodec } from "./simple.ts";
import type { Meter } from "./sink.ts";
import { parseTarget, type Scalar, spell } from "./target-type.ts";
import { dateCodec, timestampCodec } from "./time.ts";
import { VectorColumn } from "./vector-column.ts";

function codecFor(scalar: Scalar, base: string): Codec {
  switch (scalar.kind) {
    case "integer":
    case "decimal":
      return new ExactNumberCodec(scalar);
    case "float":
      return new FloatCodec(scalar.bytes, base);
    case "bool":
      return boolCodec;
    case "uuid":
      return uuidCodec;
    case "date":
      return dateCodec;
    case "timestamp":
      return timestampCodec;
    case "string":
      return base === "bytea" ? byteaCodec : base === "hstore" ? hstoreCodec : textCodec;
  }
}

/** With `binary`, it takes Postgres's binary form if `binaryCodecFor` has a codec for it. Otherwise it takes text. */
export function createColumn(format: ColumnFormat, meter: Meter, binary = false): Column {
  const { source, target, nullable } = format;
  const binaryCodec = binary && binaryCodecFor(format);
  if (binaryCodec) return new ScalarColumn(binaryCodec, nullable, meter);
  const { scalar, array, dense } = parseTarget(target);
  if (dense) return new VectorColumn(meter);
  if (array) return new ArrayColumn(codecFor(scalar, source.base), source.delimiter ?? ",", meter);
  return new ScalarColumn(source.delimiter === undefined ? codecFor(scalar, source.base) : textCodec, nullable, meter);
}

/** The type that a block declares. ClickHouse builds a LowCardinality column from plain strings by itself. */
export function wireType({ target, nullable }: ColumnFormat): string {
  const type = parseTarget(target);
  return spell(
    type.scalar.kind === "string" ? { ...type, scalar: { ...type.scalar, lowCardinality: false } } : type,
    nullable,
  );
}
