/** A transaction in Postgres that has not ended. A prepared one has a `gid`, and no process. */
export interface OpenTransaction {
  pid: number | null;
  gid: string | null;
  database: string;
}

export const describeTransaction = ({ pid, gid, database }: OpenTransaction): string =>
  `${gid === null ? `the open transaction of process ${pid}` : `prepared transaction '${gid}'`} in database ${database}`;
