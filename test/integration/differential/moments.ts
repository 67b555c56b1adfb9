// With `history`, notes Postgres's tables at random moments, and later asks NAME__at for each of them.
import assert from "node:assert/strict";
import { quoteName } from "../../../packages/clickhouse/quote.ts";
import { clock, NOT_COVERED } from "../../support/moments.ts";
import { replicated, SPELLINGS } from "./compare.ts";

/** Over all histories of this process. */
export const tally = { answered: 0, refused: 0 };

const sorted = (rows) => rows.map((row) => JSON.stringify(row)).sort();
const keepsValues = (was, now) => was === now || (was === "int4" && now === "int8");

export class Moments {
  #moments: { oid: number; time: string; rows; columns; settled?: boolean }[] = [];
  /** By name, the OID of the last table that had it. */
  #holders = new Map();

  constructor(pipe, database) {
    Object.assign(this, { pipe, database });
  }

  /** Returns the new moments. */
  async note() {
    const { pipe, database } = this;
    await this.follow();
    const time = await clock(pipe);
    const added = [];
    for (const table of await database.tables()) {
      if (table.keyless || table.away) continue;
      const { oid, name, partitioned } = table;
      const columns = replicated(table, await database.version()).filter(({ type }) => Object.hasOwn(SPELLINGS, type));
      const values = columns.map((column) => SPELLINGS[column.type][0](column.name)).join();
      const rows = await pipe.postgres(
        `SELECT ${values} FROM ${partitioned ? "" : "ONLY "}${name}${name === "filtered" ? " WHERE id <= 40" : ""}`,
      );
      added.push({ oid, time, rows, columns: columns.map((column, place) => ({ ...column, place })) });
    }
    database.history.push(`-- the moment ${time}`);
    this.#moments.push(...added);
    return added;
  }

  /** A history stays with a name that changes hands, so it is then no longer that of one table. */
  async follow() {
    const tables = await this.database.tables();
    for (const { oid, name } of tables.filter(({ away }) => !away)) {
      const holder = this.#holders.get(name) ?? oid;
      if (holder !== oid) this.#moments = this.#moments.filter((moment) => ![oid, holder].includes(moment.oid));
      this.#holders.set(name, oid);
    }
    for (const moment of this.#moments) {
      const now = tables.find(({ oid }) => oid === moment.oid)?.columns ?? [];
      moment.columns = moment.columns.flatMap((column) => {
        const same = now.find(({ attnum, type }) => attnum === column.attnum && keepsValues(column.type, type));
        return same ? { ...column, name: same.name, bareName: same.bareName } : [];
      });
    }
  }

  /** A moment may be refused, unless it is marked as `settled`. None may get other rows than Postgres had. */
  async check() {
    const { pipe, database } = this;
    await this.follow();
    const names = (await pipe.clickhouse("SHOW TABLES")).flat();
    for (const { oid, name } of await database.tables()) {
      const moments = this.#moments.filter((moment) => moment.oid === oid);
      if (!names.includes(`${name}__at`)) {
        assert.ok(!moments.some(({ settled }) => settled), `${name} has no history`);
        continue;
      }
      const [[repeats]] = await pipe.clickhouse(`SELECT count() - uniqExact(toString(tuple(*))) FROM ${name}__history`);
      assert.equal(repeats, "0", `${name}__history has a change twice`);
      const stored = (await pipe.clickhouse(`DESCRIBE ${name}__history`)).map(([column]) => column);
      const exactOf = ({ bareName }) =>
        stored.includes(`${bareName}__exact`) ? quoteName(`${bareName}__exact`) : "NULL";
      for (const { time, rows, columns, settled } of moments) {
        const values = ["1", ...columns.map((column) => SPELLINGS[column.type][1](column.name, exactOf(column)))];
        const found = await pipe
          .clickhouse(`SELECT ${values.join()} FROM ${name}__at(time = '${time}')`)
          .catch((error) =>
            NOT_COVERED.test(error.message) && !settled
              ? undefined
              : Promise.reject(new Error(`${name} at ${time}: ${error.message}`)),
          );
        tally[found ? "answered" : "refused"]++;
        const wanted = rows.map((row) => ["1", ...columns.map(({ place }) => row[place])]);
        if (found) assert.deepEqual(sorted(found), sorted(wanted), `${name} differs at ${time}`);
      }
    }
  }
}
