import { WalhouseError } from "../../core/errors.ts";
import { Tuple } from "../../core/stream/tuple.ts";
import type { Chunk } from "../../core/table/copy-progress.ts";
import type { LayoutColumn } from "../../core/table/layout.ts";
import { quoteName, quoteText, type Session } from "../connection/session.ts";
import { type Published, rowFilterOf } from "../replication/row-filter.ts";
import { splitRow } from "./copy-text.ts";
import { type LockedColumn, lockTable } from "./lock-table.ts";

/** Gets a row's bytes and where its cells lie. Both are valid during the call only. */
export type CellHandler = (row: Buffer, cells: Tuple) => Promise<void> | undefined;

export function copyCells(session: Session, select: string[], rest: string, onRow: CellHandler): Promise<void> {
  const cells = new Tuple(select.length);
  return session.copyOut(`COPY (SELECT ${select.join(", ")} FROM ${rest}) TO STDOUT`, (bytes, start, end) => {
    splitRow(bytes, start, end, cells);
    return onRow(bytes, cells);
  });
}

/** The columns as they are named now, unless one was dropped or retyped. */
export function currentColumns(wanted: LayoutColumn[], present: Map<number, LockedColumn>): LockedColumn[] | undefined {
  const found = wanted.map((column) => present.get(column.attnum));
  return found.every((column, index) => column?.typeOid === wanted[index]?.typeOid)
    ? (found as LockedColumn[])
    : undefined;
}

/**
 * Reads the rows on some pages, under a snapshot of its own. A row that an update moves to another page may be
 * missed or read twice; the stream has that update, at a higher version than the copy's.
 */
export async function scanPages(
  session: Session,
  published: Published,
  { leaf, filenode, pages: [fromPage, toPage] }: Chunk,
  columns: LayoutColumn[],
  onRow: CellHandler,
): Promise<"read" | "rewritten" | "altered"> {
  const table = await lockTable(session, leaf, published.oid);
  const filter = await rowFilterOf(session, published);
  const names = table && currentColumns(columns, table.columns)?.map((column) => quoteName(column.name));
  const outcome = !filter
    ? "altered"
    : !table
      ? "read"
      : table.filenode !== filenode
        ? "rewritten"
        : names
          ? "read"
          : "altered";
  if (table && names && outcome === "read")
    await copyCells(
      session,
      names,
      `${table.from} WHERE ctid >= '(${fromPage},0)' AND ctid < '(${toPage},0)' AND ${filter}`,
      onRow,
    );
  await session.query("COMMIT");
  return outcome;
}

/**
 * Reads `columns` of the rows that have `keys` now. The last cell of each row is the index of its key.
 * It reads nothing if the table is gone or unpublished, or its key has changed, since a refresh is then on its way.
 */
export async function readByKey(
  session: Session,
  published: Published,
  { key, keys, columns }: { key: LayoutColumn[]; keys: string[][]; columns: LayoutColumn[] },
  onRow: CellHandler,
): Promise<void> {
  const table = await lockTable(session, published.oid, published.oid);
  const filter = await rowFilterOf(session, published);
  const keyNow = table && currentColumns(key, table.columns);
  if (table && keyNow && filter) {
    const select = columns.map(({ attnum, name, typeOid }) => {
      const column = table.columns.get(attnum);
      if (column && column.typeOid !== typeOid)
        throw new WalhouseError("POSTGRES_BUSY", `Column ${name} has changed type since the last poll`);
      return column ? `t.${quoteName(column.name)}` : "NULL";
    });
    const lists = key.map((_, part) => `ARRAY[${keys.map((values) => quoteText(values[part] as string)).join()}]`);
    const names = key.map((_, part) => `"key ${part}"`);
    const match = keyNow.map(
      ({ name, comparedAs, equals }, part) =>
        `t.${quoteName(name)}::${comparedAs} ${equals} k.${names[part]}::${comparedAs}`,
    );
    const rest = `unnest(${lists.join()}) WITH ORDINALITY k(${names.join()}, "key place")
      JOIN ${table.from} t ON ${match.join(" AND ")} WHERE ${filter}`;
    await copyCells(session, [...select, `k."key place" - 1`], rest, onRow);
  }
  await session.query("COMMIT");
}
