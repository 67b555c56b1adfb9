import * as z from "zod/mini";

/** Which transactions a query in Postgres could see. Ids are 64-bit, and fit a number. */
export interface TransactionSnapshot {
  xmin: number;
  xmax: number;
  running: Set<number>;
}

/** Reads what `pg_current_snapshot` prints. */
export function parseSnapshot(text: string): TransactionSnapshot {
  const [xmin, xmax, running] = text.split(":");
  return { xmin: Number(xmin), xmax: Number(xmax), running: new Set(running ? running.split(",").map(Number) : []) };
}

/** The stream gives only the low 32 bits of an id. Postgres keeps all live ids within 2^31 of each other. */
export const fullXid = (xid: number, { xmax }: TransactionSnapshot): number => xmax + ((xid - (xmax % 2 ** 32)) | 0);

export const sees = (snapshot: TransactionSnapshot, xid: number): boolean =>
  xid < snapshot.xmax && !snapshot.running.has(xid);

/** A number that rises whenever a transaction that has written ends, in any database of the server. */
export const endedCount = ({ xmax, running }: TransactionSnapshot): number => xmax - running.size;

/** A transaction in Postgres that has not ended. A prepared one has a `gid`, and no process. */
export const openTransaction = z.object({
  pid: z.nullable(z.number()),
  gid: z.nullable(z.string()),
  database: z.string(),
});
export type OpenTransaction = z.infer<typeof openTransaction>;

export const describeTransaction = ({ pid, gid, database }: OpenTransaction): string =>
  `${gid === null ? `the open transaction of process ${pid}` : `prepared transaction '${gid}'`} in database ${database}`;

/**
 * The commit time of the transaction after the one at `lastUs`. Postgres reads its clock before it writes a commit, so
 * its own times can be out of order. These always rise. None is a whole millisecond, as the stream's times are, so each
 * transaction is plainly before or after each of those.
 */
export function nextCommitTime(lastUs: number, ownUs: number): number {
  const timeUs = Math.max(lastUs + 1, ownUs);
  return timeUs % 1000 === 0 ? timeUs + 1 : timeUs;
}
