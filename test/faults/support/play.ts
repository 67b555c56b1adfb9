import pg from "pg";
import { expect, onTestFinished, vi } from "vitest";
import { policyOf, toProblem } from "../../../packages/common/errors.ts";
import { batchSync } from "../../../packages/engine/apply/sync.ts";
import { copy } from "../../../packages/engine/backfill/copy.ts";
import { poll } from "../../../packages/engine/schedule/poll.ts";
import { lines } from "../../support/expectations.ts";
import { newAwsPipe } from "../../support/new-pipe.ts";
import { expectEqual, refreshesOf } from "./compare.ts";
import { lapseLeases } from "./outside-calls.ts";
import { Saboteur } from "./saboteur.ts";

const FUNCTIONS = { poller: poll, "batch-sync": batchSync, copy };

/** Leases lapse only when the test says so. */
const TUNING = { leaseMs: 3_600_000, chunkBytes: 16_384 };

/** A Postgres server ends these by itself, after walhouse's idle_in_transaction_session_timeout. */
const END_IDLE_TRANSACTIONS = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
  WHERE datname = current_database() AND application_name = 'walhouse' AND state = 'idle in transaction'`;

/**
 * Returns a function that closes the idle connections of each pool used since its last call. Left to the pools' idle
 * timeouts, the number that frozen workers hold would grow with the speed of the machine.
 */
function watchPools() {
  const connect = vi.spyOn(pg.Pool.prototype, "connect");
  onTestFinished(() => connect.mockRestore());
  return async () => {
    for (const pool of new Set(connect.mock.contexts)) while (pool.idleCount > 0) (await pool.connect()).release(true);
    connect.mockClear();
  };
}

class Player {
  #pipe;
  #saboteur;
  #host;
  #beforeCopy;
  #closeIdleConnections = watchPools();
  frozen = [];

  constructor(pipe, saboteur, beforeCopy) {
    this.#beforeCopy = beforeCopy;
    this.#pipe = pipe;
    this.#saboteur = saboteur;
  }

  async #hasCopyToDo() {
    const { tables } = await this.#pipe.status();
    return tables.some(({ copy, waitsFor }) => copy && waitsFor !== "the next batch, which starts or ends its copy");
  }

  /** Invokes a function until one invocation meets no fault. */
  async #run(name, event) {
    const { state } = this.#pipe.host.services;
    for (;;) {
      this.#host ??= Object.assign(this.#pipe.newHost(), { triggers: false });
      const { services } = this.#host;
      // Skipping the backoff is for paused tables alone: a retry also checks, and so mends, every table's name.
      const retry = name === "copy" || (name === "batch-sync" && (await state.sync.head())?.retryAtMs !== undefined);
      if (name === "copy" && this.#beforeCopy && (await this.#hasCopyToDo()))
        await this.#pipe.postgres(this.#beforeCopy);
      const { result, error, hit, wake } = await this.#saboteur.invoke(name, () =>
        FUNCTIONS[name]({ services, timeLeftMs: () => 600_000 }, { ...event, retry }),
      );
      if (error && !(hit && policyOf(toProblem(error).code) === "retry")) throw error;
      if (!hit) return result;
      if (wake) {
        this.frozen.push({ hit, wake, services, step: this.#saboteur.step });
        this.#host = undefined;
        await this.#closeIdleConnections();
      }
      await lapseLeases(this.#pipe.host.services, [name]);
      this.#saboteur.queue.lapse();
    }
  }

  async catchUp() {
    let target;
    for (let round = 0; round < 30; round++) {
      const polled = await this.#run("poller", { trigger: "request" });
      if (polled.outcome === "reached") target ??= polled.position;
      await this.#run("batch-sync");
      // A scheduled run would start the audit, whose calls depend on the clock, and whose repairs would hide a fault.
      await this.#run("copy", { trigger: "request" });
      const { cursor, busy, copying, pausedTables } = await this.#pipe.host.services.state.sync.head();
      if (cursor >= target && !busy && !copying && pausedTables === 0) return;
    }
    expect.fail(`No end to "${this.#saboteur.step}": ${JSON.stringify(await this.#pipe.status())}`);
  }

  /** The late call lands, and its worker carries on. Batch-sync's schedule then fires, with no new change to wake it. */
  async wake(chosen) {
    const woken = this.frozen.filter(chosen);
    this.frozen = this.frozen.filter((worker) => !chosen(worker));
    for (const { wake, hit, services } of woken) {
      const { error } = await wake();
      if (error) expect(toProblem(error).code, `${hit.id}: ${error.stack}`).not.toBe("INTERNAL");
      await services.source.close();
      services.source.close = async () => {};
    }
    if (woken.length === 0) return;
    // A worker that woke may have taken the lease, and not got as far as to release it.
    await lapseLeases(this.#pipe.host.services, ["batch-sync"]);
    await this.#run("batch-sync");
  }
}

/** Plays a history under one kind of fault, or none, and checks the tables after each step. */
export async function play(
  { settings, steps, before = {}, beforeCopy, retained = {}, refreshes, tables, answers = {} },
  fault,
) {
  const pipe = await newAwsPipe(settings, TUNING);
  await pipe.host.services.stores.provide();
  const saboteur = new Saboteur(fault);
  const player = new Player(pipe, saboteur, beforeCopy);
  // After a failure, the pipe could not close while frozen workers hold its connections.
  onTestFinished(() => Promise.all(player.frozen.map(({ wake }) => wake())));
  let gapsInSetup;
  for (const [step, transactions] of Object.entries(steps)) {
    saboteur.step = step;
    await pipe.postgres(END_IDLE_TRANSACTIONS);
    if (before[step]) await pipe.clickhouse(before[step]);
    for (const sql of transactions) await pipe.postgres(sql);
    await player.catchUp();
    await expectEqual(pipe, `after "${step}"`, retained[step]);
    await player.wake((worker) => fault.wakes(worker.hit, worker.step !== step));
    await expectEqual(pipe, `after "${step}" and the late calls`, retained[step]);
    // A slot whose making was cut short cannot be told from one whose state was lost.
    gapsInSetup ??= pipe.metrics.Gaps;
  }
  await player.wake(() => true);
  await expectEqual(pipe, "at the end");
  expect(await pipe.differences()).toEqual([]);
  expect(pipe.metrics.Gaps - gapsInSetup).toBe(0);
  expect(pipe.metrics.OmittedDefaults).toBe(0);
  expect(await refreshesOf(pipe)).toEqual(refreshes.map((reason) => expect.stringMatching(reason)));
  const found = await pipe.clickhouse(
    "SELECT name, create_table_query FROM system.tables WHERE database = currentDatabase() ORDER BY 1",
  );
  const wanted = Object.entries(tables).flatMap(([name, design]) => [
    ...(name.endsWith("__versions") ? [[name.replace("__versions", ""), expect.stringMatching(/^CREATE VIEW/)]] : []),
    [name, expect.stringMatching(design)],
  ]);
  expect(Object.fromEntries(found)).toEqual(Object.fromEntries(wanted));
  for (const [sql, rows] of Object.entries(answers)) expect(await lines(pipe, sql)).toEqual(rows);
  saboteur.stop();
  return saboteur;
}
