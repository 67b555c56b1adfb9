import assert from "node:assert/strict";
import { openPipe } from "../../support/pipe.ts";
import { Random } from "../../support/random.ts";
import { FUNCTIONS, SETUP } from "./column-types.ts";
import { assertEqual, watchQueue } from "./compare.ts";
import { Database } from "./database.ts";
import { DISRUPTIVE, HARMLESS, KEEPING_ROWS, scene } from "./migrations.ts";
import { createTable, shuffled, TABLE_NAMES } from "./tables.ts";
import { insert, randomWrite } from "./writes.ts";

const MIGRATIONS = { ...HARMLESS, ...DISRUPTIVE, ...KEEPING_ROWS };
const STEPS = 45;

/** Every third history has harmless migrations only. */
const isHarmless = (seed) => seed % 3 === 0;

class History {
  /** Tables that have lost a partition's rows, by oid. */
  keepingRows = new Set();

  constructor(pipe, database, random, harmless) {
    Object.assign(this, { pipe, database, random, harmless });
    // A refresh repairs whatever went wrong before it, so each history has only a few kinds that cause one.
    const some = (kinds, low, high) => shuffled(Object.keys(kinds), random).slice(0, random.int(low, high));
    this.kinds = [...some(HARMLESS, 3, 10), ...(harmless ? [] : some({ ...DISRUPTIVE, ...KEEPING_ROWS }, 2, 6))];
  }

  async write() {
    const sql = randomWrite(this.random.pick(await this.database.tables()), this.random);
    if (sql) await this.database.attempt(sql);
  }

  async migrate({ nested = false } = {}) {
    const { database, random } = this;
    const kind = random.pick(this.kinds);
    const tables = await database.tables();
    const scenes = random.list(4, 4, () => scene(tables, random));
    const where = scenes.find((each) => MIGRATIONS[kind](each));
    const sql = where && MIGRATIONS[kind](where);
    if (!sql || (kind === "vacuumFull" && nested)) return;
    if (kind === "identity" && !(await this.hasPrimaryKey(where.table))) return;
    // A rewrite destroys the evidence for other changes that the poller has not seen yet.
    const alone = this.harmless && kind === "vacuumFull";
    if (alone) await this.call("poller");
    if ((await database.attempt(sql)) && kind in KEEPING_ROWS) this.keepingRows.add(where.table.oid);
    if (alone) await this.call("poller");
  }

  async hasPrimaryKey({ oid }) {
    return (await this.database.query(`SELECT FROM pg_index WHERE indrelid = ${oid} AND indisprimary`)).length > 0;
  }

  async transaction() {
    const { database, random } = this;
    const act = () => (random.chance(0.35) ? this.migrate({ nested: true }) : this.write());
    await database.run("BEGIN");
    database.inTransaction = true;
    // With no DDL yet, it holds no lock that would stop the functions.
    await this.write();
    if (random.chance(0.15)) await this.call(random.pick(["poller", "batch-sync"]));
    for (let left = random.int(1, 6); left > 0; left--) {
      const undone = random.chance(0.15);
      if (undone) await database.run("SAVEPOINT undone");
      await act();
      if (undone) await database.run("ROLLBACK TO undone");
    }
    await database.run(random.chance(0.15) ? "ROLLBACK" : "COMMIT");
    database.inTransaction = false;
  }

  async call(name) {
    this.database.history.push(`-- ${name}`);
    await this.pipe.host.call(name, name === "poller" ? { once: true, flush: true } : {});
  }

  /** With no time left, the poller reads the catalog but only the start of the stream, which so falls revisions behind. */
  async hurriedPoll() {
    const { tuning } = this.pipe.host.runtime;
    const usual = { ...tuning };
    Object.assign(tuning, { marginMs: 1e6, segmentBytes: 1 });
    this.database.history.push("-- out of time:");
    await this.call("poller").finally(() => Object.assign(tuning, usual));
  }

  /** The application gets a turn between two of the copy's inserts. */
  async overtakenCopy() {
    const { target } = this.pipe.host.runtime;
    const send = target.insert.bind(target);
    let countdown = this.random.int(1, 2);
    target.insert = async (...args) => {
      if (--countdown === 0) await this.transaction();
      return send(...args);
    };
    await this.call("copy").finally(() => delete target.insert);
    if (countdown <= 0) this.database.history.push("-- the copy ends");
  }

  step() {
    const roll = this.random.int(1, 100);
    if (roll <= 35) return this.write();
    if (roll <= 62) return this.migrate();
    if (roll <= 77) return this.transaction();
    if (roll <= 82) return this.hurriedPoll();
    if (roll <= 88) return this.call("poller");
    if (roll <= 95) return this.call("batch-sync");
    return this.harmless ? this.call("copy") : this.overtakenCopy();
  }

  async run() {
    const { pipe, database, random } = this;
    await database.query(`${SETUP}; ${FUNCTIONS}`);
    for (const name of TABLE_NAMES.slice(0, random.int(1, 2)))
      await database.run(createTable(name, random, { secret: name === "t0" && random.chance(0.6) }));
    for (const table of await database.tables()) await database.attempt(insert(table, random, { rows: 25 }));

    const leaks = watchQueue(pipe);
    await pipe.setup();
    pipe.host.triggers = false;
    if (!this.harmless && random.chance(0.3)) {
      database.history.push("-- refresh t0");
      await pipe.refresh("t0");
    }
    for (let step = 0; step < STEPS; step++) await this.step();

    pipe.host.triggers = true;
    const stale = (await database.tables()).filter(({ oid }) => this.keepingRows.has(oid));
    if (stale.length > 0) {
      await pipe.sync();
      await pipe.refresh(...stale.map(({ name }) => name));
    }
    await assertEqual(pipe, database);
    assert.deepEqual(leaks, [], "An excluded value was queued");
    if (this.harmless) assert.equal(pipe.metrics.Refreshes, 0, "A harmless migration caused a refresh");
  }
}

/** Runs one random history. If ClickHouse does not end up equal to Postgres, the error holds the seed and all that ran. */
export async function runHistory(stackEnv, seed) {
  const random = new Random(seed);
  const tuning = {
    segmentBytes: random.pick([2000, 30_000, 1e6]),
    windowBytes: random.pick([100_000, 1e7]),
    chunkBytes: random.pick([8192, 1e6]),
    insertBytes: random.pick([10_000, 1e6, 1e6]),
    parallelChunks: 1,
  };
  const pipe = await openPipe(stackEnv, { overrides: { t0: { exclude: ["secret"] } } }, tuning);
  const database = await Database.connect(pipe.env.WALHOUSE_POSTGRES_URL);
  try {
    await new History(pipe, database, random, isHarmless(seed)).run();
  } catch (error) {
    const logs = pipe.logs.map(({ table, message }) => ["-- log:", table, message].join(" "));
    const lines = [
      `Seed ${seed} failed: ${error.message}`,
      `-- ${JSON.stringify(tuning)}`,
      ...database.history,
      ...logs,
    ];
    throw new Error(lines.join("\n"), { cause: error });
  } finally {
    await database.close();
    await pipe.close();
  }
}
