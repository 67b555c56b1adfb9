import { setImmediate } from "node:timers/promises";
import { insertSql } from "../../clickhouse/ddl/statements.ts";
import { Block } from "../../clickhouse/encode/block.ts";
import { needsOf } from "../../clickhouse/encode/unfit.ts";
import { free } from "../../common/bytes.ts";
import { WalhouseError } from "../../common/errors.ts";
import type { Resources } from "../resources.ts";
import type { UnfitCounts } from "../table/backfill.ts";
import type { TargetTable } from "../table/target-table.ts";
import { type ColumnNeeds, ColumnsTooNarrow } from "../table/widening.ts";

/** Encoding this much takes a few milliseconds. No socket is served meanwhile, not even that of the running insert. */
const SLICE_BYTES = 512 * 1024;

export type Inserting = Pick<Resources, "target" | "tuning">;

export interface InsertOptions {
  /** Whether cells come in Postgres's binary form, where their type has a codec for it. */
  binary?: boolean;
  /** A statement that takes the block, in place of the plain INSERT. */
  sql?: string;
  /** As in `Target.insert`. */
  exclusive?: string;
}

/** Sends the rows written to `block`, in inserts of bounded size. One insert may run while the next is encoded. */
export class Inserter {
  readonly block: Block;
  readonly unfit: UnfitCounts = {};
  rows = 0;
  /** A hint for speed: clear it once two rows may share a key. */
  distinctKeys = true;
  readonly #services: Inserting;
  readonly #table: TargetTable;
  readonly #sql: string | undefined;
  readonly #exclusive: string | undefined;
  #inserting: Promise<void> = Promise.resolve();
  /** The size of the block when other work last had a turn. */
  #yieldedAtBytes = 0;

  constructor(services: Inserting, table: TargetTable, { binary = false, sql, exclusive }: InsertOptions = {}) {
    this.#exclusive = exclusive;
    this.#sql = sql;
    this.block = new Block(table.layout, binary);
    this.#services = services;
    this.#table = table;
  }

  /** Call it between rows, and wait for what it returns. */
  flushIfFull(): Promise<void> | undefined {
    const { byteLength } = this.block;
    if (byteLength >= this.#services.tuning.insertBytes) return this.#flush();
    if (byteLength < this.#yieldedAtBytes + SLICE_BYTES) return undefined;
    this.#yieldedAtBytes = byteLength;
    return setImmediate();
  }

  /** Runs `write`, then sends the rest. Even if it fails, no insert is left running. */
  async run<T>(write: () => Promise<T>): Promise<T> {
    try {
      const result = await write();
      if (this.block.rows > 0) await this.#flush();
      return result;
    } finally {
      await this.#inserting;
    }
  }

  /** Throws if the block would lose a value. */
  #countUnfit(): void {
    const { columns, key } = this.#table.layout;
    const lacking: ColumnNeeds = {};
    for (const [index, { unfit }] of this.block.writers.entries()) {
      const column = columns[index];
      if (!column || unfit.count === 0) continue;
      this.unfit[column.attnum] = (this.unfit[column.attnum] ?? 0) + unfit.count;
      const needs = needsOf(column, unfit.reset());
      if (needs.includes("text") && key.includes(column.attnum))
        throw new WalhouseError("KEY_UNFIT", `A value in key column ${column.name} does not fit ${column.target}`);
      if (needs.length > 0) lacking[column.attnum] = needs;
    }
    if (Object.keys(lacking).length > 0) throw new ColumnsTooNarrow(lacking);
  }

  #flush(): Promise<void> {
    this.#countUnfit();
    this.rows += this.block.rows;
    this.#yieldedAtBytes = 0;
    const previous = this.#inserting;
    const sql = this.#sql ?? insertSql(this.#table, this.distinctKeys);
    const data = this.block.take();
    this.#inserting = previous
      .then(() => this.#services.target.insert(sql, data, this.#exclusive))
      .then(() => free(data));
    // A failure is met by whoever waits next.
    this.#inserting.catch(() => {});
    return previous;
  }
}
