import assert from "node:assert/strict";

/** Migrations after which a range that was dropped may be covered again, or belong to another table. */
const COVERING = new Set(["addPartition", "attach", "attachBack", "replaceTable", "dropTable"]);

/** Remembers how many rows ClickHouse had of each partition that was dropped, and must go on having. */
export class Retention {
  #dropped = [];

  async measure(database, { oid }, partition) {
    const sql = `SELECT count(*)::int AS rows, min(part) AS low, max(part) AS high FROM ${partition}`;
    return { oid, ...(await database.query(sql))[0] };
  }

  noteMigration(kind, measured) {
    if (COVERING.has(kind)) this.#dropped = [];
    if (measured?.rows > 0) this.#dropped.push(measured);
  }

  forget(oid) {
    this.#dropped = this.#dropped.filter((each) => each.oid !== oid);
  }

  async check(pipe, tables) {
    for (const { oid, rows, low, high } of this.#dropped) {
      const table = tables.find((each) => each.oid === oid);
      if (!table) continue;
      const [[found]] = await pipe.clickhouse(
        `SELECT count() FROM ${table.name} WHERE part BETWEEN ${Number(low)} AND ${Number(high)}`,
      );
      assert.equal(Number(found), rows, `${table.name} has lost retained rows`);
    }
  }
}
