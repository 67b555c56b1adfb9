/** Which transactions a reading could see. Ids are 64-bit, and fit a number. */
export interface Snapshot {
  xmin: number;
  xmax: number;
  running: Set<number>;
}

/** Reads what `pg_current_snapshot` prints. */
export function parseSnapshot(text: string): Snapshot {
  const [xmin, xmax, running] = text.split(":");
  return { xmin: Number(xmin), xmax: Number(xmax), running: new Set(running ? running.split(",").map(Number) : []) };
}

/** The stream gives only the low 32 bits of an id. Postgres keeps all live ids within 2^31 of each other. */
export const fullXid = (xid: number, { xmax }: Snapshot): number => xmax + ((xid - (xmax % 2 ** 32)) | 0);

export const sees = (snapshot: Snapshot, xid: number): boolean => xid < snapshot.xmax && !snapshot.running.has(xid);

/** A number that rises whenever a transaction that has written ends, in any database of the server. */
export const endedCount = ({ xmax, running }: Snapshot): number => xmax - running.size;
