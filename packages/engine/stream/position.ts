import * as z from "zod/mini";

/**
 * A place in the stream, and also a row's version: 32 hex digits that compare as text.
 *
 *     epoch (32 bits) | commit LSN (64 bits) | step within the transaction (32 bits)
 *
 * The epoch rises when the stream starts over, so versions keep rising even if a restore rewinds the LSN.
 */
export type Position = string;

export const storedPosition = z.string().check(z.regex(/^[0-9a-f]{32}$/));

export const ORIGIN: Position = "0".repeat(32);
export const END: Position = "f".repeat(32);

/** Change n owns steps 4n+1 (the old key's tombstone), 4n+2 (the new row) and 4n+3 (the place after it). */
export const STEP = { perChange: 4, tombstone: 1, row: 2, after: 3 } as const;

const hex = (value: number | bigint, digits: number): string => value.toString(16).padStart(digits, "0");

export const positionAt = (epoch: number, lsn: bigint, step = 0): Position =>
  hex(epoch, 8) + hex(lsn, 16) + hex(step, 8);

export const epochOf = (position: Position): number => Number.parseInt(position.slice(0, 8), 16);
export const lsnOf = (position: Position): bigint => BigInt(`0x${position.slice(8, 24)}`);
export const stepOf = (position: Position): number => Number.parseInt(position.slice(24), 16);
export const versionOf = (position: Position): bigint => BigInt(`0x${position}`);
export const justAfter = (position: Position): Position => hex(versionOf(position) + 1n, 32);
export const latest = (a: Position, b: Position): Position => (a > b ? a : b);

/** The position as a little-endian UInt128. */
export const versionBytes = (position: Position): Buffer => Buffer.from(position, "hex").reverse();
export const positionOfVersion = (version: Buffer): Position => Buffer.from(version).reverse().toString("hex");

export function parseLsn(text: string): bigint {
  const [high, low] = text.split("/");
  return (BigInt(`0x${high}`) << 32n) | BigInt(`0x${low}`);
}

export const formatLsn = (lsn: bigint): string => `${hex(lsn >> 32n, 1)}/${hex(lsn & 0xffff_ffffn, 1)}`.toUpperCase();
