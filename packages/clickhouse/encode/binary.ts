// Codecs for Postgres's binary forms, which a copy reads where that spares both sides some work. Each writes exactly
// what the codec for the same value's text does.
import { int32At } from "../../common/bytes.ts";
import type { ColumnFormat } from "../../engine/table/layout.ts";
import type { Sink } from "./codec.ts";
import { ADJUSTED, type Codec, EXACT, type Outcome } from "./codec.ts";
import { textCodec } from "./text.ts";
import { DAY_SECONDS, FIRST_DAY, LAST_DAY, putFirstInstant, putLastInstant } from "./time.ts";

/** Postgres counts from the year 2000, and ClickHouse from 1970. */
const EPOCH_DAYS = 10_957;
const DAY_MICROS = BigInt(DAY_SECONDS) * 1_000_000n;
const EPOCH_MICROS = BigInt(EPOCH_DAYS) * DAY_MICROS;
const FIRST_MICROS = BigInt(FIRST_DAY - EPOCH_DAYS) * DAY_MICROS;
const END_MICROS = BigInt(LAST_DAY + 1 - EPOCH_DAYS) * DAY_MICROS;

/** Postgres sends the most significant byte first, and ClickHouse wants it last. */
function putReversed(bytes: Buffer, start: number, width: number, out: Sink): void {
  const at = out.reserve(width);
  if (width === 8) out.view.setBigInt64(at, out.viewOfSource(bytes).getBigInt64(start), true);
  else for (let byte = 0; byte < width; byte++) out.bytes[at + byte] = bytes[start + width - 1 - byte]!;
  out.at = at + width;
}

const reversing = (zeroBytes: number): Codec => ({
  zeroBytes,
  encode(bytes, start, _end, out) {
    putReversed(bytes, start, zeroBytes, out);
    return EXACT;
  },
});

/** NaN has many bit patterns, which print alike. */
const float = (zeroBytes: number): Codec => ({
  zeroBytes,
  encode(bytes, start, _end, out) {
    const source = out.viewOfSource(bytes);
    const value = zeroBytes === 4 ? source.getFloat32(start) : source.getFloat64(start);
    out.float(Number.isNaN(value) ? Number.NaN : value, zeroBytes);
    return EXACT;
  },
});

const uuid: Codec = {
  zeroBytes: 16,
  encode(bytes, start, _end, out) {
    putReversed(bytes, start, 8, out);
    putReversed(bytes, start + 8, 8, out);
    return EXACT;
  },
};

/** The infinities are the lowest and the highest number, here and in a timestamp. */
const date: Codec = {
  zeroBytes: 4,
  encode(bytes, start, _end, out) {
    const day = int32At(bytes, start) + EPOCH_DAYS;
    const nearest = Math.min(Math.max(day, FIRST_DAY), LAST_DAY);
    out.integer(nearest, 4);
    return nearest === day ? EXACT : ADJUSTED;
  },
};

const timestamp: Codec = {
  zeroBytes: 8,
  encode(bytes, start, _end, out): Outcome {
    const micros = out.viewOfSource(bytes).getBigInt64(start);
    if (micros < FIRST_MICROS || micros >= END_MICROS) {
      (micros < 0n ? putFirstInstant : putLastInstant)(out);
      return ADJUSTED;
    }
    const at = out.reserve(8);
    out.view.setBigInt64(at, BigInt.asIntN(64, micros + EPOCH_MICROS), true);
    out.at = at + 8;
    return EXACT;
  },
};

/** Its text comes after a byte with the version of the form. */
const jsonb: Codec = { zeroBytes: 1, encode: (bytes, start, end, out) => textCodec.encode(bytes, start + 1, end, out) };

const TIME = "DateTime64(6, 'UTC')";

/** By the Postgres type, the ClickHouse type that the codec writes. */
const CODECS = new Map<string, [target: string, Codec]>([
  ["bool", ["Bool", reversing(1)]],
  ["int2", ["Int16", reversing(2)]],
  ["int4", ["Int32", reversing(4)]],
  ["int8", ["Int64", reversing(8)]],
  ["float4", ["Float32", float(4)]],
  ["float8", ["Float64", float(8)]],
  ["uuid", ["UUID", uuid]],
  ["date", ["Date32", date]],
  ["timestamp", [TIME, timestamp]],
  ["timestamptz", [TIME, timestamp]],
  ["jsonb", ["String", jsonb]],
  ...["text", "varchar", "bpchar", "json", "enum", "bytea"].map((base): [string, [string, Codec]] => [
    base,
    ["String", textCodec],
  ]),
]);

/** Undefined for a column that must be read as text. */
export function binaryCodecFor({ source, target }: ColumnFormat): Codec | undefined {
  const [written, codec] = CODECS.get(source.base) ?? [];
  return source.delimiter === undefined && written === target ? codec : undefined;
}
