import type { Sink } from "./sink.ts";

export const EXACT = 0;
/** The nearest value that fits was written. */
export const ADJUSTED = 1;
/** Nothing was written. */
export const REJECTED = 2;

export type Outcome = typeof EXACT | typeof ADJUSTED | typeof REJECTED;

/** Turns one value, as Postgres sends it, into its Native form. */
export interface Codec {
  /** The length of the type's zero, which in Native is all zero bytes. */
  zeroBytes: number;
  encode(bytes: Buffer, start: number, end: number, out: Sink): Outcome;
}
