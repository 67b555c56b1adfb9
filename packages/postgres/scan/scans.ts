// Reads a table by pages or by key.
// Rows are read with a binary COPY, whose cells need no search for their ends and have no escapes.
import { int32At } from "../../common/bytes.ts";
import { WalhouseError } from "../../common/errors.ts";
import { NULL, Tuple } from "../../engine/stream/tuple.ts";
import type { LayoutColumn } from "../../engine/table/layout.ts";
import { binaryRows } from "../connection/copy-frames.ts";
import { quoteName, quoteText, type Session } from "../connection/session.ts";
import { type Published, rowFilterOf } from "../replication/row-filter.ts";
import { type KeyMatch, keyMatches } from "./key-match.ts";
import { type LockedColumn, lockTable } from "./lock-table.ts";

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

/** A range of pages in one file of a partition: from the first up to, but not including, the second. */
export interface Chunk {
  partition: number;
  filenode: number;
  pages: [from: number, to: number];
}

/** A column to read, and whether in Postgres's binary form. */
export type ReadColumn = LayoutColumn & Pick<Cell, "binary">;

/** The columns as they are named now, unless one was dropped or retyped. */
export function currentColumns(wanted: LayoutColumn[], present: Map<number, LockedColumn>): LockedColumn[] | undefined {
  const found = wanted.map((column) => present.get(column.attnum));
  return found.every((column, index) => column?.typeOid === wanted[index]?.typeOid)
    ? (found as LockedColumn[])
    : undefined;
}

/** The cells that read `wanted` from the table `t`. `found` is what `currentColumns` gave for them. */
export function cellsOf(wanted: ReadColumn[], found: LockedColumn[]): Cell[] {
  return found.map(({ name, printer }, place) => ({
    sql: `t.${quoteName(name)}`,
    printer,
    binary: wanted[place]?.binary,
  }));
}

export const inPages = ({ pages: [from, to] }: Chunk): string =>
  `ctid OPERATOR(pg_catalog.>=) '(${from},0)' AND ctid OPERATOR(pg_catalog.<) '(${to},0)'`;

export interface PagesRequest {
  published: Published;
  chunk: Chunk;
  columns: ReadColumn[];
  /** Cells that follow those of the columns. */
  moreCells?: Cell[];
  /** The name of a snapshot that another session has exported. */
  exported?: string;
}

export type PagesRead = "read" | "rewritten" | "altered";

/**
 * Reads the rows on some pages. Under a snapshot of its own, a row that an update moves to another page may be
 * missed or read twice; the stream has that update, at a higher version than the copy's.
 */
export async function scanPages(
  session: Session,
  { published, chunk, columns, moreCells = [], exported }: PagesRequest,
  onRow: CellHandler,
): Promise<PagesRead> {
  const importSnapshot = exported ? () => session.query(`SET TRANSACTION SNAPSHOT ${quoteText(exported)}`) : undefined;
  const table = await lockTable(session, chunk.partition, published.oid, importSnapshot);
  const filter = await rowFilterOf(session, published);
  const found = table && currentColumns(columns, table.columns);
  const isRewritten = table !== undefined && table.filenode !== chunk.filenode;
  if (filter && table && found && !isRewritten) {
    const rest = `${table.from} t WHERE ${inPages(chunk)} AND ${filter}`;
    const cells = [...cellsOf(columns, found), ...moreCells];
    await session.with(table.settings, () => copyCells(session, cells, rest, onRow));
  }
  await session.query("COMMIT");
  if (!filter) return "altered";
  if (isRewritten) return "rewritten";
  // A partition that is gone has no rows left to read.
  return found || !table ? "read" : "altered";
}

/**
 * Reads, as text, `columns` of the rows that have `keys` now. The last cell of each row is the index of its key.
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
    const lists = key.map((_, part) => keys.map((values) => quoteText(values[part] as string)).join());
    const names = key.map((_, part) => `"key ${part}"`);
    const matches = await keyMatches(
      (...args) => session.query(...args),
      published.oid,
      keyNow.map(({ name }) => name),
    );
    const match = keyNow.map(({ name }, part) =>
      (matches.get(name) as KeyMatch).equals(`t.${quoteName(name)}`, `k.${names[part]}`),
    );
    const rest = `ROWS FROM (${lists.map((list) => `pg_catalog.unnest(ARRAY[${list}])`).join()})
      WITH ORDINALITY k(${names.join()}, "key place") JOIN ${table.from} t ON ${match.join(" AND ")} WHERE ${filter}`;
    const cells = [...select, `k."key place" OPERATOR(pg_catalog.-) 1`].map((sql) => ({ sql }));
    await session.with(table.settings, () => copyCells(session, cells, rest, onRow));
  }
  await session.query("COMMIT");
}
