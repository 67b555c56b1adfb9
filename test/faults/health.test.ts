// Each health rule is made to fail by its real cause, and then to clear by its remedy.
import { expect, inject, test } from "vitest";
import { assess, limitsOf, RULE_IDS } from "../../packages/tools/health/rules.ts";
import { begin, migrate } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";
import { postgres } from "../support/pipe.ts";

const PATIENTLY = { timeout: 90_000, interval: 300 };
const poll = (pipe) => pipe.host.call("poller", { trigger: "request" });

async function allowConnections(pipe, isAllowed) {
  await postgres(
    inject("stackEnv").WALHOUSE_POSTGRES_URL,
    `ALTER DATABASE ${pipe.name} ALLOW_CONNECTIONS ${isAllowed}`,
  );
  pipe.host = pipe.newHost();
}

async function refuseRow(pipe) {
  await pipe.clickhouse("ALTER TABLE t__versions ADD CONSTRAINT small CHECK n < 10");
  await expect(migrate(pipe, "INSERT INTO t VALUES (2, 99)")).rejects.toThrow("CLICKHOUSE_REJECTED");
}
const acceptRow = (pipe) => pipe.clickhouse("ALTER TABLE t__versions DROP CONSTRAINT small");

/**
 * `says` is matched against "TABLE: MESSAGE → COMMAND". Each case ends with `sync`. Where the real limit is minutes or
 * gigabytes, `maxLag` or `limits` lowers it. The rule for an event `passes` with time alone.
 */
const CASES = {
  unreachable: {
    fail: (pipe) => allowConnections(pipe, false),
    says: /not currently accepting connections.* → walhouse check/,
    mend: (pipe) => allowConnections(pipe, true),
  },
  "silent-poller": { maxLag: 3, says: /not running: nothing has polled for \d+ s → walhouse run/ },
  "refused-writes": {
    fail: (pipe) => pipe.postgres("ALTER TABLE t REPLICA IDENTITY NOTHING"),
    says: /^public.t: Postgres refuses .* → ALTER TABLE/,
    mend: (pipe, { command }) => pipe.postgres(command),
  },
  "slot-growth": {
    limits: { slotBytes: 64 * 1024 ** 2 },
    fail: (pipe) =>
      pipe.postgres("SELECT pg_logical_emit_message(true, 'other', repeat('x', 1 << 20)) FROM generate_series(1, 80)"),
    says: /The slot holds [\d.]+ MiB of WAL/,
    // A slot lets go of WAL only at a record such as a checkpoint writes.
    whileClearing: (pipe) => pipe.postgres("SELECT pg_current_xact_id(); CHECKPOINT"),
  },
  "function-errors": {
    fail: async (pipe) => {
      await allowConnections(pipe, false);
      await expect(poll(pipe)).rejects.toThrow("accepting connections");
      await allowConnections(pipe, true);
    },
    says: /The last run of poller failed/,
  },
  "paused-table": { fail: refuseRow, says: /^public.t: .*small.* → walhouse sync/, mend: acceptRow },
  "refresh-needed": {
    settings: { refresh: "manual" },
    fail: async (pipe) => {
      await pipe.postgres("ALTER TABLE t ALTER n TYPE bigint USING n + 1");
      await pipe.api.sync();
    },
    says: /^public.t: It differs from Postgres.* → walhouse refresh public.t/,
    mend: (pipe) => pipe.refresh("public.t"),
  },
  "left-out-table": {
    fail: (pipe) => migrate(pipe, "CREATE UNLOGGED TABLE u (id int PRIMARY KEY)"),
    says: /^public.u: .*unlogged → ALTER TABLE/,
    mend: (pipe, { command }) => pipe.postgres(command),
  },
  "broken-view": {
    fail: async (pipe) => {
      await pipe.clickhouse("CREATE VIEW totals AS SELECT sum(n) FROM t");
      await migrate(pipe, "ALTER TABLE t RENAME n TO m");
    },
    says: /View totals, which reads t, is broken/,
    mend: (pipe) => pipe.clickhouse("CREATE OR REPLACE VIEW totals AS SELECT sum(m) FROM t"),
  },
  gap: {
    fail: (pipe) => migrate(pipe, `SELECT pg_drop_replication_slot('${pipe.slot}')`),
    says: /Changes were missed: .*slot.* → walhouse verify/,
    passes: true,
  },
  "repaired-rows": {
    fail: async (pipe) => {
      pipe.isDamaged = true;
      await pipe.clickhouse("ALTER TABLE t__versions UPDATE n = 7 WHERE id = 1 SETTINGS mutations_sync = 2");
      await pipe.api.verify([], { repair: true });
    },
    says: /^public.t: .*repaired: 1 row/,
    passes: true,
  },
  "queue-age": {
    maxLag: 3,
    fail: (pipe) => pipe.api.pause(),
    whileFailing: (pipe) => pipe.postgres("UPDATE t SET n = n + 1").then(() => poll(pipe)),
    says: /The queue holds \d+ s of changes → walhouse resume/,
    mend: (pipe) => pipe.api.resume(),
  },
  lag: { maxLag: 3, says: /ClickHouse is \d+ s behind Postgres, and the limit is 3 s/ },
  "stale-table": { maxLag: 3, fail: refuseRow, says: /^public.t: .*no fresher.*a retry/, mend: acceptRow },
};

test.each(RULE_IDS)("%s fails, and then clears", async (rule) => {
  const { settings, maxLag, limits, fail, whileFailing, says, mend, whileClearing, passes } = CASES[rule];
  const pipe = await newPipe(settings);
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
  expect((await pipe.status()).health).toEqual({ healthy: true, failing: [], unchecked: [] });

  async function causeOf(laterMs = 0) {
    const status = await pipe.api.status({ maxLagSeconds: maxLag });
    const health =
      limits || laterMs ? assess(status, { ...limitsOf(60), ...limits }, Date.now() + laterMs) : status.health;
    return health.failing.find((each) => each.rule === rule)?.causes[0];
  }

  await fail?.(pipe);
  let cause;
  await expect
    .poll(async () => (cause = await Promise.resolve(whileFailing?.(pipe)).then(() => causeOf())), PATIENTLY)
    .toBeDefined();
  expect(`${cause.table}: ${cause.message} → ${cause.command}`).toMatch(says);

  await mend?.(pipe, cause);
  async function afterSync() {
    await whileClearing?.(pipe);
    await pipe.sync();
    return causeOf(passes ? 15 * 60_000 : 0);
  }
  await expect.poll(afterSync, PATIENTLY).toBeUndefined();
  if (!passes) expect((await pipe.status()).health.failing).toEqual([]);
});

test("a refresh that begins by itself fails no rule at any step", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
  await pipe.postgres(
    "ALTER TABLE t ADD fee int DEFAULT 1, DROP n; ALTER TABLE t ADD tag uuid DEFAULT gen_random_uuid()",
  );
  const seen = new Set();
  const store = pipe.host.services.stores.state;
  const commit = store.commit.bind(store);
  store.commit = async (...args) => {
    const isSaved = await commit(...args);
    const { health, tables } = await pipe.status();
    seen.add(`${tables[0].waitsFor}: ${health.healthy}`);
    return isSaved;
  };
  await pipe.sync();
  expect([...seen].join()).toContain("a refresh: true");
  expect([...seen].filter((each) => each.endsWith("false"))).toEqual([]);
});
