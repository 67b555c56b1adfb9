import { WalhouseError } from "../../core/errors.ts";

const SQLITE_BUSY = 5;
const SQLITE_FULL = 13;

export const diskFull = (folder: string): WalhouseError =>
  new WalhouseError("DISK_FULL", `The disk that holds ${folder} is full`);

/** Gives an error from SQLite or the file system its code. */
export function storeError(error: unknown, folder: string): WalhouseError {
  if (error instanceof WalhouseError) return error;
  const { code, errcode = 0, message } = error as NodeJS.ErrnoException & { errcode?: number };
  // The low byte of SQLite's extended code is the primary one.
  const primary = errcode & 0xff;
  if (code === "ENOSPC" || code === "EDQUOT" || primary === SQLITE_FULL) return diskFull(folder);
  if (primary === SQLITE_BUSY)
    return new WalhouseError("LEASE_LOST", `Another process keeps the state in ${folder} locked`);
  return new WalhouseError("STATE_DIR_UNUSABLE", `The state in ${folder} cannot be used: ${message}`, { cause: error });
}
