import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { WalhouseError } from "../../../packages/common/errors.ts";
import { audit } from "../../../packages/features/audit/audit.ts";
import { catchUp } from "../../../packages/tools/catch-up.ts";
import { commandOf } from "../../../packages/tools/local-host.ts";
import { untilVerified } from "../../support/audit.ts";
import { onEmbeddedStore, openPipe } from "../../support/pipe.ts";
import { Random } from "../../support/random.ts";
import { FUNCTIONS, SETUP } from "./column-types.ts";
import { assertEqual, assertTruthful, watchQueue } from "./compare.ts";
import { Database } from "./database.ts";
import { Additions, randomSettings } from "./design.ts";
import { dumpAndRestore, filteredTable, OpenTransaction } from "./events.ts";
import { DISRUPTIVE, HARMLESS, KEEPING_ROWS, scene } from "./migrations.ts";
import { Moments } from "./moments.ts";
import { Retention } from "./retention.ts";
import { COLUMN_NAMES, createTable, ODD_NAMES, RESERVED_NAME, shuffled, TABLE_NAMES } from "./tables.ts";
import { insert, randomWrite } from "./writes.ts";

const MIGRATIONS = { ...HARMLESS, ...DISRUPTIVE, ...KEEPING_ROWS };
const STEPS = 45;

/** Every third history has harmless migrations only. */
const isHarmless = (seed) => seed % 3 === 0;

class History {
  retention = new Retention();
  additions = new Additions();
  open = new OpenTransaction();

  constructor(pipe, database, random, harmless) {
    Object.assign(this, { pipe, database, random, harmless });
    // A refresh repairs whatever went wrong before it, so each history has only a few kinds that cause one.
    const some = (kinds, low, high) => shuffled(Object.keys(kinds), random).slice(0, random.int(low, high));
    this.kinds = [...some(HARMLESS, 3, 10), ...(harmless ? [] : some({ ...DISRUPTIVE, ...KEEPING_ROWS }, 2, 6))];
    this.columnNames = harmless || random.chance(0.6) ? COLUMN_NAMES : [...COLUMN_NAMES, ...ODD_NAMES];
    // A table that takes another's name takes its exclusions too, by the names that those columns have by then.
    this.keepsSecretApart = this.kinds.some((kind) => /Tables?$|inherit/.test(kind));
    this.url = pipe.env.WALHOUSE_POSTGRES_URL;
  }

  async write() {
    const sql = randomWrite(this.random.pick(await this.database.tables()), this.random);
    if (sql) await this.database.attempt(sql);
  }

  async migrate({ nested = false } = {}) {
    const { database, random } = this;
    const tables = await database.tables();
    const losesPartition = !this.harmless && tables.some(({ partitioned }) => partitioned) && random.chance(0.12);
    const kind = random.pick(losesPartition ? Object.keys(KEEPING_ROWS) : this.kinds);
    const scenes = random.list(4, 4, () => ({
      ...scene(tables, random, this.columnNames),
      // Another table may pass for its twin, and would then withhold a column of the same name.
      keepsSecretApart: this.keepsSecretApart || tables.length > 1,
    }));
    const where = scenes.find((each) => MIGRATIONS[kind](each));
    const sql = where && MIGRATIONS[kind](where);
    if (!sql || (nested && (kind === "vacuumFull" || kind in KEEPING_ROWS))) return;
    if (kind === "identity" && !(await this.hasPrimaryKey(where.table))) return;
    // A rewrite destroys the evidence for other changes that the poller has not seen yet.
    const alone = this.harmless && kind === "vacuumFull";
    // While a transaction is open, no row that is newer than it counts as old, so a rewrite may pass for a TRUNCATE.
    if (alone) await this.open.end(database);
    // A partition that comes and goes between two polls is never seen.
    if (alone || kind in KEEPING_ROWS) await this.call("poller");
    const measured = kind === "dropPartition" && random.chance(0.6) ? await this.measure(where) : undefined;
    if (await database.attempt(sql)) this.retention.noteMigration(kind, measured);
    if (alone) await this.call("poller");
  }

  /** The rows of a partition, if ClickHouse has them all and is to keep them. */
  async measure({ table, partition }) {
    const status = (await this.sync()).find(
      (each) => each.table === `public.${table.name}` && each.state === "streaming",
    );
    const keeps = this.pipe.api.settings.overrides["*.*"].droppedPartitions === "keep";
    if (keeps && status && !status.notes.some((note) => note.includes("rows are kept")))
      return this.retention.measure(this.database, table, partition);
  }

  /** Catches up as far as it can, checks what is then called healthy, and returns the tables' statuses. */
  async sync() {
    const { pipe, database } = this;
    await this.open.end(database);
    database.history.push("-- sync");
    const { triggers } = pipe.host;
    pipe.host.triggers = true;
    await pipe.api.sync();
    pipe.host.triggers = triggers;
    const { tables, refusedWrites } = await pipe.status();
    assert.deepEqual(refusedWrites, []);
    await assertTruthful(pipe, database, tables);
    return tables;
  }

  async restore() {
    // Exclusions outlive a restore by their names, and no poll sees the names in a table that is not selected.
    const hidesSecret = ({ away, columns }) => away && columns.some(({ type }) => type === "secret");
    if ((await this.database.tables()).some(hidesSecret)) return;
    await this.open.end(this.database);
    // An exclusion follows a rename only if a poll has seen it.
    await this.call("poller");
    await dumpAndRestore(this.url, this.database);
    // The new slot cannot be made beside an open transaction.
    await this.call("poller");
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
    await this.pipe.host.call(name, name === "poller" ? { trigger: "request" } : {}).catch((error) => {
      // Postgres itself cannot decode some transactions. The gap must then heal like any other.
      if (!/slot was given up.*unexpected duplicate/.test(error.message)) throw error;
    });
  }

  /** The audit alone, with no backfill before it. It may repair nothing, whatever is in flight. */
  async audit() {
    const { host, metrics } = this.pipe;
    await audit.afterCopy(commandOf(host), await host.services.state.sync.head());
    assert.equal(metrics.RepairedRows, 0, "The audit repaired rows");
  }

  /** With no time left, the poller reads the catalog but only the start of the stream, which so falls revisions behind. */
  async hurriedPoll() {
    const { tuning } = this.pipe.host.services;
    const usual = { ...tuning };
    Object.assign(tuning, { marginMs: 1e6, segmentBytes: 1 });
    this.database.history.push("-- out of time:");
    await this.call("poller").finally(() => Object.assign(tuning, usual));
  }

  /** The application gets a turn between two of the copy's inserts. */
  async overtakenCopy() {
    const { target } = this.pipe.host.services;
    const send = target.insert.bind(target);
    let countdown = this.random.int(1, 2);
    target.insert = async (...args) => {
      if (--countdown === 0) await this.transaction();
      return send(...args);
    };
    await this.call("copy").finally(() => delete target.insert);
    if (countdown <= 0) this.database.history.push("-- the copy ends");
  }

  /** Batch-sync dies just before or after one of its statements to ClickHouse. */
  async killedSync() {
    const { pipe, random } = this;
    const { target } = pipe.host.services;
    const killed = new WalhouseError("CLICKHOUSE_UNAVAILABLE", "Killed");
    let countdown = random.int(1, 8);
    for (const method of ["insert", "command"]) {
      const send = target[method].bind(target);
      target[method] = async (...args) => {
        const left = --countdown;
        if (left > 0 || (left === 0 && random.chance(0.7))) await send(...args);
        if (left <= 0) throw killed;
      };
    }
    await this.call("poller");
    await this.call("batch-sync").catch((error) => error === killed || Promise.reject(error));
    for (const method of ["insert", "command"]) delete target[method];
    if (countdown <= 0) this.database.history.push("-- it was killed");
  }

  /** A moment between two catch-ups must be answered for, if its table was streaming and had a history by then. */
  async settledMoment() {
    const before = await this.sync();
    const moments = await this.moments.note();
    await this.sync();
    for (const { oid, name } of await this.database.tables()) {
      const { state, notes = [] } =
        before.find((each) => each.table === `public.${name}` && each.state !== "stopped") ?? {};
      const isKept = state === "streaming" && !notes.some((note) => note.includes("history resumes"));
      for (const moment of moments) if (moment.oid === oid) moment.settled = isKept;
    }
  }

  async historyStep() {
    const roll = this.random.int(1, 100);
    await this.moments.follow();
    if (roll <= 30) await this.moments.note();
    else if (roll <= 40) await this.killedSync();
    else if (roll <= 44) await this.settledMoment();
  }

  step() {
    const roll = this.random.int(-5, 100);
    if (roll <= -4) return this.open.end(this.database);
    if (roll <= -1) return this.open.begin(this.url, this.database, this.random);
    if (roll === 0) return this.harmless || this.random.chance(0.4) ? this.sync() : this.restore();
    if (roll <= 35) return this.write();
    if (roll <= 62) return this.migrate();
    if (roll <= 77) return this.transaction();
    if (roll <= 82) return this.hurriedPoll();
    if (roll <= 88) return this.call("poller");
    if (roll <= 95) return this.call("batch-sync");
    return this.harmless ? this.call("copy") : this.overtakenCopy();
  }

  async begin() {
    const { pipe, database, random } = this;
    await database.query(`${SETUP}; ${FUNCTIONS}`);
    for (const name of TABLE_NAMES.slice(0, random.int(1, 2)))
      await database.run(createTable(name, random, { secret: name === "t0" && random.chance(0.6) }));
    if (random.chance(0.25) && (await database.version()) >= 150000)
      await database.run(filteredTable(pipe.name, await database.version()));
    for (const table of await database.tables()) await database.attempt(insert(table, random, { rows: 25 }));
  }

  /** Does what an operator would for the tables that say why they are not replicated. */
  async mend() {
    const { pipe, database } = this;
    await this.open.end(database);
    for (const { name, away, inherits, columns } of await database.tables()) {
      if (away) await database.run(`ALTER TABLE ${name} SET SCHEMA public`);
      if (!inherits && columns.some((column) => column.name === RESERVED_NAME))
        await database.run(`ALTER TABLE ${name} RENAME ${RESERVED_NAME} TO was_reserved`);
    }
    for (const { name, columns } of await database.tables())
      if (columns.some((column) => column.name === RESERVED_NAME))
        await database.run(`ALTER TABLE ${name} RENAME ${RESERVED_NAME} TO was_reserved_too`);
    let statuses = await this.sync();
    for (const { table } of statuses.filter(({ problem }) => problem?.message.includes("virtual column"))) {
      await database.run(`ALTER TABLE ${table} RENAME _part TO was_virtual`);
      statuses = await this.sync();
    }
    const blocked = statuses.filter(({ problem }) => problem?.code === "RETAINED_ROWS_BLOCK").map(({ table }) => table);
    for (const { oid, name } of await database.tables())
      if (blocked.includes(`public.${name}`)) this.retention.forget(oid);
    if (blocked.length > 0) await pipe.refresh(...blocked);
    return blocked.length > 0 ? this.sync() : statuses;
  }

  /** `sync` would mend a table with no key that has a row too few or too many. So the functions are checked alone first. */
  async checkAppends() {
    const { pipe, database } = this;
    await this.open.end(database);
    await database.reconnect(this.url);
    // Postgres 14 takes that long to show the counts.
    await sleep((await database.version()) < 150000 ? 600 : 50);
    pipe.host.triggers = true;
    database.history.push("-- the functions catch up");
    await catchUp(pipe.host);
    await assertTruthful(pipe, database, (await pipe.status()).tables);
  }

  async run() {
    const { pipe, database, random } = this;
    await this.begin();
    const leaks = watchQueue(pipe);
    await pipe.setup();
    await this.additions.add(pipe, (await database.tables())[0], random);
    pipe.host.triggers = false;
    if (!this.harmless && random.chance(0.3)) {
      database.history.push("-- refresh t0");
      await pipe.refresh("t0");
    }
    for (let step = 0; step < STEPS; step++) {
      await this.step();
      await (this.moments ? this.historyStep() : this.audit());
      this.additions.noteTables(await database.tables());
    }
    await this.checkAppends();

    const statuses = await this.mend();
    await this.retention.check(pipe, await database.tables());
    const noting = (text) =>
      statuses.filter(({ state, notes }) => state !== "stopped" && notes.some((note) => note.includes(text)));
    // With no key, such rows may be retained or live. `verify` says so, and compares nothing.
    const inDoubt = noting("truncated and filled again at once");
    if (inDoubt.length > 0) await pipe.refresh(...inDoubt.map(({ table }) => table));
    const retaining = noting("rows are kept");
    if (retaining.length > 0) {
      assert.deepEqual(await pipe.differences(), [], "Rows differ that are not retained");
      // The rewrite of an empty partition looks like its truncation. That retains no row, so the tables must be equal.
      if (!this.harmless) await pipe.refresh(...retaining.map(({ table }) => table));
    }
    await assertEqual(pipe, database);
    // One with no key would take as long as Postgres's counters can be late.
    if (!this.moments)
      await untilVerified(pipe, ({ state, replication }) => state === "streaming" && replication === "key");
    await this.audit();
    await this.additions.check(pipe, await database.tables());
    if (this.moments) await this.settledMoment();
    await this.moments?.check();
    assert.deepEqual(leaks, [], "A withheld value was queued");
    if (this.harmless) assert.equal(pipe.metrics.Refreshes, 0, "A harmless migration caused a refresh");
  }
}

/** Runs one random history. If ClickHouse does not end up equal to Postgres, the error holds the seed and all that ran. */
export async function runHistory(stackEnv, seed, { pipeLogin, keepsHistory } = {}) {
  const random = new Random(seed);
  const tuning = {
    segmentBytes: random.pick([2000, 30_000, 1e6]),
    windowBytes: random.pick([100_000, 1e7]),
    chunkBytes: random.pick([8192, 1e6]),
    insertBytes: random.pick([10_000, 1e6, 1e6]),
    ...(seed % 5 === 0 && { ahead: { stepBytes: 20_000, windowBytes: 1e6, bufferBytes: 5000 } }),
    ...(seed % 7 < 3 && { handoverBytes: 0 }),
  };
  const settings = { ...randomSettings(random), copyConnections: 1, audit: 0.5 };
  if (keepsHistory) settings.overrides["*.*"].history = true;
  const pipe = await openPipe(seed % 4 === 0 ? stackEnv : onEmbeddedStore(stackEnv), settings, tuning);
  const database = await Database.connect(pipe.env.WALHOUSE_POSTGRES_URL);
  const history = new History(pipe, database, random, isHarmless(seed));
  if (keepsHistory) history.moments = new Moments(pipe, database);
  if (pipeLogin) {
    pipe.env.WALHOUSE_POSTGRES_URL = Object.assign(new URL(history.url), pipeLogin).href;
    pipe.configure(settings);
  }
  // A repair fails the history itself, which then says what led to it.
  pipe.isDamaged = true;
  try {
    await history.run();
  } catch (error) {
    const logs = pipe.logs.map(({ table, message }) => ["-- log:", table, message].join(" "));
    const lines = [
      `Seed ${seed} failed: ${error.message}`,
      `-- ${JSON.stringify({ settings, tuning })}`,
      ...database.history,
      ...logs,
    ];
    throw new Error(lines.join("\n"), { cause: error });
  } finally {
    await history.open.end(database);
    await database.close();
    await pipe.close();
  }
}
