import { isUtf8 } from "node:buffer";
import { quoteBytes, quoteText } from "../quote.ts";
import type { Scalar, TargetType } from "./target-type.ts";

const SMALLEST_NORMAL_DOUBLE = 2 ** -1022;

class Reader {
  private rest: Buffer;

  constructor(bytes: Buffer) {
    this.rest = bytes;
  }

  bytes(length: number): Buffer {
    const bytes = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return bytes;
  }

  hex(length: number): string {
    return Buffer.from(this.bytes(length)).reverse().toString("hex");
  }

  integer(length: number, signed = true): bigint {
    const value = BigInt(`0x${this.hex(length)}`);
    return signed ? BigInt.asIntN(length * 8, value) : value;
  }

  varint(): number {
    const byte = this.bytes(1).readUInt8();
    return byte < 0x80 ? byte : byte - 0x80 + 0x80 * this.varint();
  }
}

function decimalText(units: bigint, scale: number): string {
  if (units < 0n) return `-${decimalText(-units, scale)}`;
  const digits = String(units).padStart(scale + 1, "0");
  return scale === 0 ? digits : `${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** Floats alone go unquoted: ClickHouse reads a number literal exactly, but a float in a string only nearly. */
function floatLiteral(value: number): string {
  if (Number.isNaN(value)) return "nan";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  if (Object.is(value, -0)) return "-0.0";
  if (value !== 0 && Math.abs(value) < SMALLEST_NORMAL_DOUBLE) {
    return `reinterpretAsFloat64(toUInt64(${new BigUint64Array(Float64Array.of(value).buffer)[0]}))`;
  }
  return /[.e]/.test(String(value)) ? String(value) : `${value}.0`;
}

function timestampText(micros: bigint): string {
  const fraction = ((micros % 1_000_000n) + 1_000_000n) % 1_000_000n;
  const iso = new Date(Number((micros - fraction) / 1000n)).toISOString();
  return `${iso.slice(0, 10)} ${iso.slice(11, 19)}.${String(fraction).padStart(6, "0")}`;
}

function readValue(reader: Reader, scalar: Scalar): string {
  switch (scalar.kind) {
    case "bool":
      return reader.integer(1) === 0n ? "false" : "true";
    case "integer":
      return `'${reader.integer(scalar.bytes, scalar.signed)}'`;
    case "decimal":
      return `'${decimalText(reader.integer(scalar.bytes), scalar.scale)}'`;
    case "float":
      return floatLiteral(scalar.bytes === 4 ? reader.bytes(4).readFloatLE() : reader.bytes(8).readDoubleLE());
    case "uuid":
      return `'${(reader.hex(8) + reader.hex(8)).replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-")}'`;
    case "date": {
      const seconds = scalar.wide ? reader.integer(8) : reader.integer(4) * 86_400n;
      return `'${new Date(Number(seconds) * 1000).toISOString().slice(0, 10)}'`;
    }
    case "timestamp":
      return `'${timestampText(reader.integer(8))}'`;
    case "string": {
      const bytes = reader.bytes(reader.varint());
      return isUtf8(bytes) ? quoteText(bytes.toString()) : quoteBytes(bytes);
    }
  }
}

function readNullable(reader: Reader, scalar: Scalar, count: number): string[] {
  return Array.from(reader.bytes(count), (isNull) => {
    const value = readValue(reader, scalar);
    return isNull ? "NULL" : value;
  });
}

/** Spells a Native column of one row as an expression that ClickHouse casts back to the same bytes. */
export function nativeToLiteral(native: Buffer, { scalar, array, dense }: TargetType, nullable: boolean): string {
  const reader = new Reader(native);
  if (dense)
    return `[${Array.from({ length: Number(reader.integer(8)) }, () => readValue(reader, scalar)).join(", ")}]`;
  if (array) return `[${readNullable(reader, scalar, Number(reader.integer(8))).join(", ")}]`;
  return nullable ? readNullable(reader, scalar, 1).join("") : readValue(reader, scalar);
}
