// Makes the user's condition mean, in each ClickHouse table, what it means for the rows of Postgres. All of this is pure.
// It takes the condition as ClickHouse prints it: on one line, with no comment, and with its brackets balanced.

import { namesIn, renameColumns, splitAt, splitList, textIn, topLevel } from "../../clickhouse/ddl/sql-text.ts";
import { quoteName, quoteText } from "../../clickhouse/quote.ts";
import { type HashKey, requireKey } from "../../common/hash-key.ts";
import { hasKey } from "../../engine/catalog/catalog.ts";
import type { RowHolder } from "../../engine/extensions.ts";
import { type Layout, type LayoutColumn, storedColumns } from "../../engine/table/layout.ts";

/** While a table waits for a rebuild, its history already has the new names of its columns. Either name will do. */
function withOwnNames(condition: string, layout: Layout, others: Layout[]): string {
  const own = new Map(storedColumns(layout).map(({ attnum, name }) => [attnum, name]));
  const taken = new Set(own.values());
  const renames = others.flatMap(storedColumns).flatMap(({ attnum, name }): [string, string][] => {
    const ownName = own.get(attnum);
    return ownName === undefined || taken.has(name) ? [] : [[name, ownName]];
  });
  return renameColumns(condition, new Map(renames));
}

const COMPARISON = /^ (=|!=|IN|NOT IN) $/;
const HASH = /^[0-9a-f]{64}$/;

/** Hashes each text that a hashed column is compared with, unless it is a hash already. */
function withHashes(sql: string, columns: LayoutColumn[], key: HashKey | undefined): string {
  const pieces = topLevel(sql);
  const columnAt = (place: number): LayoutColumn | undefined =>
    columns.find(({ name }) => pieces[place] === name || pieces[place] === quoteName(name));
  const isCompared = (from: number, to: number): boolean => COMPARISON.test(pieces.slice(from, to).join(""));
  function hashed(literal: string, { hashedWith }: LayoutColumn): string {
    const text = textIn(literal);
    return text === undefined || HASH.test(text) ? literal : quoteText(requireKey(key, hashedWith).hashText(text));
  }
  const rewritten = pieces.map((piece, place) => {
    // An operator is three to five pieces, with its spaces.
    const [column] = [3, 4, 5].flatMap((gap) => [
      ...(place > gap && isCompared(place - gap, place) ? [columnAt(place - gap - 1) ?? []].flat() : []),
      ...(isCompared(place + 1, place + 1 + gap) ? [columnAt(place + 1 + gap) ?? []].flat() : []),
    ]);
    if (!/^[([]/.test(piece)) return column ? hashed(piece, column) : piece;
    const inner = piece.slice(1, -1);
    // A subquery reads other tables, and is left as it is.
    if (/^(SELECT|WITH) /.test(inner)) return piece;
    const list = column && splitList(inner).map((each) => hashed(each, column));
    return `${piece[0]}${list?.join(", ") ?? withHashes(inner, columns, key)}${piece.at(-1)}`;
  });
  return rewritten.join("");
}

const isFilled = ({ name }: LayoutColumn): string =>
  `toString(tuple(${quoteName(name)})) != toString(tuple(defaultValueOfArgumentType(${quoteName(name)})))`;

/**
 * A tombstone has zeros and NULL in place of the row's values, so `age < 18` would be true of every deleted row. Hence an
 * alternative that asks about values counts for a tombstone only if that really holds one of them.
 */
function sparingTombstones(condition: string, { layout, tombstones }: RowHolder): string {
  if (!hasKey(layout)) return condition;
  const values = storedColumns(layout).filter(({ attnum }) => !layout.key.includes(Math.abs(attnum)));
  const alternatives = splitAt(condition, ["OR"]).map(({ text }) => {
    const names = namesIn(text);
    const asked = values.filter(({ name }) => names.has(name));
    const held = asked.filter(({ attnum }) => tombstones.mayHold.includes(attnum));
    return asked.length > 0 ? `(${text}) AND (${[`NOT ${tombstones.sql}`, ...held.map(isFilled)].join(" OR ")})` : text;
  });
  return alternatives.join(" OR ");
}

/** `others` are the layouts of all the tables that hold the same rows. */
export function conditionFor(condition: string, holder: RowHolder, others: Layout[], key?: HashKey): string {
  const hashed = holder.layout.columns.filter(({ hashedWith }) => hashedWith);
  return `(${sparingTombstones(withHashes(withOwnNames(condition, holder.layout, others), hashed, key), holder)})`;
}
