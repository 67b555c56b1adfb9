// Rows are read with a binary COPY, whose cells need no search for their ends and have no escapes.
import { int32At } from "../../common/bytes.ts";
import { NULL, Tuple } from "../../engine/stream/tuple.ts";
import { binaryRows } from "../connection/copy-frames.ts";
import type { Session } from "../connection/session.ts";

/** Gets a row's bytes and where its cells lie. Both are valid during the call only. */
export type CellHandler = (row: Buffer, cells: Tuple) => Promise<void> | undefined;

/** A value in Postgres's binary form, or else as it prints, which is what the stream gives. */
export interface Cell {
  sql: string;
  binary?: boolean;
  /** The type's output function, where it can be called by name. */
  printer?: string | null;
}

/**
 * `concat` calls any type's output function, which a cast to text need not, but is slower than calling it by name.
 * IS NULL would take a row of NULLs for none.
 */
function selected({ sql, binary, printer }: Cell): string {
  if (binary) return sql;
  return printer
    ? `${printer}(${sql})`
    : `CASE WHEN pg_catalog.num_nulls(${sql}) OPERATOR(pg_catalog.=) 0 THEN pg_catalog.concat(${sql}) END`;
}

export function copyCells(session: Session, select: Cell[], rest: string, onRow: CellHandler): Promise<void> {
  const cells = new Tuple(select.length);
  const { starts, ends } = cells;
  return session.copyOut(
    `COPY (SELECT ${select.map(selected).join(", ")} FROM ${rest}) TO STDOUT (FORMAT binary)`,
    binaryRows((bytes, start) => {
      for (let cell = 0, at = start; cell < starts.length; cell++) {
        const length = int32At(bytes, at);
        at += 4;
        starts[cell] = length < 0 ? NULL : at;
        if (length > 0) at += length;
        ends[cell] = at;
      }
      return onRow(bytes, cells);
    }),
  );
}
