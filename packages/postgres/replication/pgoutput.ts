import { int32At } from "../../common/bytes.ts";
import type { WireColumn } from "../../engine/catalog/column-mapping.ts";
import { damaged } from "../../engine/stream/tuple.ts";

export const [BEGIN, COMMIT, RELATION, TYPE, ORIGIN_MESSAGE] = [...Buffer.from("BCRYO")];

/** Where a change's tuples start: after its kind and its relation's OID. */
export const TUPLES_AT = 5;

const POSTGRES_EPOCH_MS = Date.UTC(2000, 0, 1);

function need(message: Buffer, length: number): void {
  if (message.length < length) throw damaged("a message ends early");
}

export interface Begin {
  commitLsn: bigint;
  timeMs: number;
  timeUs: number;
  xid: number;
}

export function readBegin(message: Buffer): Begin {
  if (message.length !== 21) throw damaged("a BEGIN has the wrong length");
  const timeUs = POSTGRES_EPOCH_MS * 1000 + message.readInt32BE(9) * 2 ** 32 + message.readUInt32BE(13);
  return {
    commitLsn: message.readBigUInt64BE(1),
    timeMs: Math.floor(timeUs / 1000),
    timeUs,
    xid: message.readUInt32BE(17),
  };
}

export function readCommit(message: Buffer): { commitLsn: bigint; endLsn: bigint } {
  if (message.length !== 26) throw damaged("a COMMIT has the wrong length");
  return { commitLsn: message.readBigUInt64BE(2), endLsn: message.readBigUInt64BE(10) };
}

export function relationOf(bytes: Buffer, start = 0, end = bytes.length): number {
  if (end - start < TUPLES_AT) throw damaged("a message ends early");
  return int32At(bytes, start + 1) >>> 0;
}

export function readRelation(message: Buffer): WireColumn[] {
  let offset = TUPLES_AT;
  const text = (): string => {
    const start = offset;
    const end = message.indexOf(0, offset);
    if (end < 0) throw damaged("a name has no end");
    offset = end + 1;
    return message.toString("utf8", start, end);
  };
  text(); // schema
  text(); // table
  need(message, offset + 3);
  const length = message.readUInt16BE(offset + 1);
  offset += 3;
  const columns = Array.from({ length }, () => {
    const identity = message[offset++] === 1;
    const name = text();
    offset += 8;
    need(message, offset);
    return { name, identity, typeOid: message.readUInt32BE(offset - 8) };
  });
  if (offset !== message.length) throw damaged("bytes are left over");
  return columns;
}

export function readTruncate(message: Buffer): number[] {
  const length = relationOf(message);
  if (message.length !== 6 + 4 * length) throw damaged("a TRUNCATE has the wrong length");
  return Array.from({ length }, (_, index) => message.readUInt32BE(6 + 4 * index));
}

/** Type and Origin messages are of no use to us. They are checked so that a damaged change cannot pass for one. */
export function checkSkipped(message: Buffer): void {
  const [start, names] = message[0] === TYPE ? [5, 2] : [9, 1];
  const ends = message.subarray(start, start + 1024).filter((byte) => byte === 0).length;
  if (ends !== names || message.at(-1) !== 0 || message.length > start + 1024)
    throw damaged("a message is not of the kind it claims");
}
