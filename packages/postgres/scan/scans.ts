import { WalhouseError } from "../../common/errors.ts";
import type { LayoutColumn } from "../../engine/table/layout.ts";
import { quoteName, quoteText, type Session } from "../connection/session.ts";
import { type Published, rowFilterOf } from "../replication/row-filter.ts";
import { type Cell, type CellHandler, copyCells } from "./copy-cells.ts";
import { type KeyMatch, keyMatches } from "./key-match.ts";
import { type LockedColumn, lockTable } from "./lock-table.ts";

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

/**
 * Reads the rows on some pages, under a snapshot of its own. A row that an update moves to another page may be
 * missed or read twice; the stream has that update, at a higher version than the copy's.
 */
export async function scanPages(
  session: Session,
  published: Published,
  { partition, filenode, pages: [fromPage, toPage] }: Chunk,
  columns: ReadColumn[],
  onRow: CellHandler,
): Promise<"read" | "rewritten" | "altered"> {
  const table = await lockTable(session, partition, published.oid);
  const filter = await rowFilterOf(session, published);
  const found = table && currentColumns(columns, table.columns);
  const isRewritten = table !== undefined && table.filenode !== filenode;
  if (filter && table && found && !isRewritten) {
    const pages = `ctid OPERATOR(pg_catalog.>=) '(${fromPage},0)' AND ctid OPERATOR(pg_catalog.<) '(${toPage},0)'`;
    const rest = `${table.from} t WHERE ${pages} AND ${filter}`;
    await session.with(table.settings, () => copyCells(session, cellsOf(columns, found), rest, onRow));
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
