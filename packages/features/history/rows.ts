// The inserts that bring changes into a history.

import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { wireType } from "../../clickhouse/encode/column.ts";
import { nameList, quoteName, quoteText, safeAlias } from "../../clickhouse/quote.ts";
import { hasKeyAmong } from "../../clickhouse/rows/conditions.ts";
import { viewOf } from "../../common/bytes.ts";
import { Inserter } from "../../engine/apply/inserter.ts";
import type { Position } from "../../engine/stream/position.ts";
import { ChangeReader } from "../../engine/stream/segment.ts";
import { keyColumns, type LayoutColumn, metadataNames, storedColumns } from "../../engine/table/layout.ts";
import { type Value, writeValue } from "./cell-map.ts";
import { tableNameOf } from "./state.ts";
import { insertSql, OPERATIONS, type Operation, ownColumns, timeSql, versionSql, writerName } from "./statements.ts";
import type { HistoryWork } from "./work.ts";

// A block for a table with no key has room for 16 more bytes with each row. Here they hold its time and its operation.
const BLOCK_PREFIX = safeAlias("change");
const BLOCK = metadataNames(BLOCK_PREFIX);
const OPERATION_AT = 8;

/** The rows of one insert. A replay has the same versions, so those that the history has are left out. */
export class Rows {
  readonly inserter: Inserter;
  readonly #stamp = Buffer.alloc(16);
  readonly #view = viewOf(this.#stamp);

  /** `extra` columns go with each row. `select` may join them to other rows. */
  constructor(
    { history, work }: HistoryWork,
    after: Position,
    extra: LayoutColumn[] = [],
    select = { join: "", valueOf: ({ name }: LayoutColumn): string => quoteName(name) },
  ) {
    const layout = { columns: [...history.layout.columns, ...extra], key: [], metadataPrefix: BLOCK_PREFIX };
    const structure = [
      ...storedColumns(layout).map((column) => `${quoteName(column.name)} ${wireType(column)}`),
      `${BLOCK.version} UInt128, ${BLOCK.isDeleted} UInt8, ${BLOCK.rowId} UInt128`,
    ];
    const { version } = ownColumns(history.layout);
    const stamps = {
      version: BLOCK.version,
      committedAt: timeSql(BLOCK.rowId),
      operation: `[${OPERATIONS.map(quoteText).join()}][1 + toUInt8(bitShiftRight(${BLOCK.rowId}, ${8 * OPERATION_AT}))]`,
    };
    const from = `input(${quoteText(structure.join(", "))}) AS changes ${select.join} WHERE ${BLOCK.version}
      NOT IN (SELECT ${version} FROM ${quoteName(tableNameOf(history.name))} WHERE ${version} > ${versionSql(after)})`;
    const sql = `${insertSql(history, select.valueOf, stamps, from)} FORMAT Native`;
    const table = { layout, currentName: tableNameOf(history.name), fence: history.fence, pending: [], filled: true };
    this.inserter = new Inserter(work.resources, table, { sql, exclusive: writerName(history) });
  }

  get writers(): ColumnWriter[] {
    return this.inserter.block.writers;
  }

  end({ version, committedAtUs }: Pick<ChangeReader, "version" | "committedAtUs">, operation: Operation): void {
    this.#view.setUint32(0, committedAtUs % 2 ** 32, true);
    this.#view.setUint32(4, Math.floor(committedAtUs / 2 ** 32), true);
    this.#stamp[OPERATION_AT] = OPERATIONS.indexOf(operation);
    this.inserter.block.endRowWithId(version, this.#stamp);
  }
}

/** A row's latest values in a batch. Those that are "unchanged" are in the history, under the key `origin`. */
export interface Version {
  values: Value[];
  origin: string;
}

export type Completed = Version & Pick<ChangeReader, "version" | "committedAtUs"> & { operation: Operation };

/** Writes rows whose unchanged values are those of the last version up to `after`. One that has no such version is left out. */
export async function writeWithPrevious(on: HistoryWork, after: Position, changes: Completed[]): Promise<void> {
  const { name, layout, firstVersion } = on.history;
  const key = keyColumns(layout);
  const origin = key.map((column, part) => ({ ...column, name: safeAlias(`origin${part}`), exact: undefined }));
  const mask: LayoutColumn = {
    attnum: 0,
    name: safeAlias("mask"),
    source: { base: "text", typmod: -1 },
    target: "String",
    nullable: false,
    typeOid: 0,
    dropped: false,
  };
  const wanted = layout.columns.filter((_, index) => changes.some(({ values }) => values[index] === "unchanged"));
  const aliases = new Map(
    storedColumns({ columns: wanted }).map((column) => [
      column.name,
      safeAlias(`previous${column.attnum}`.replace("-", "_")),
    ]),
  );
  const origins = [...new Set(changes.map((change) => change.origin))].map((json) => JSON.parse(json) as string[]);
  const { version, operation } = ownColumns(layout);
  const table = quoteName(tableNameOf(name));
  const join = `INNER JOIN (
      SELECT toString(tuple(${nameList(key)})) AS ${safeAlias("key")}, ${[...aliases].map(([column, alias]) => `${quoteName(column)} AS ${alias}`).join(", ")}
      FROM ${table} WHERE ${operation} NOT IN ('delete', 'truncate') AND (${nameList(key)}, ${version}) IN (
        SELECT ${nameList(key)}, max(${version}) FROM ${table}
        WHERE ${hasKeyAmong(layout, origins)} AND ${version} BETWEEN ${versionSql(firstVersion)} AND ${versionSql(after)}
        GROUP BY ${nameList(key)})
      LIMIT 1 BY ${safeAlias("key")}) AS previous ON toString(tuple(${nameList(origin)})) = ${safeAlias("key")}`;
  function valueOf(column: LayoutColumn): string {
    const place = 1 + layout.columns.findIndex(({ attnum }) => attnum === Math.abs(column.attnum));
    const [own, previous] = [quoteName(column.name), aliases.get(column.name)];
    return previous ? `if(substring(${mask.name}, ${place}, 1) = '1', ${previous}, ${own})` : own;
  }
  const rows = new Rows(on, after, [...origin, mask], { join, valueOf });
  await rows.inserter.run(async () => {
    for (const change of changes) {
      const texts = [
        ...(JSON.parse(change.origin) as string[]),
        change.values.map((value) => Number(value === "unchanged")).join(""),
      ];
      for (const [index, value] of [...change.values, ...texts.map((text) => Buffer.from(text))].entries())
        writeValue(rows.writers[index] as ColumnWriter, value);
      rows.end(change, change.operation);
      await rows.inserter.flushIfFull();
    }
  });
}
