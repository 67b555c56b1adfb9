import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { Pipe } from "../../packages/hosts/process/pipe.ts";
import { begin, lines, migrate } from "../support/expectations.ts";
import { newAwsPipe, newPipe } from "../support/new-pipe.ts";
import { tracesOf } from "../support/traces.ts";
import { invoke, pollOnce } from "./support/fixtures.ts";
import { interceptCalls, killed, lapseLeases } from "./support/outside-calls.ts";

const SETTINGS = { truncate: "ignore", overrides: { t: { history: true } } };
const where = "email = 'planted@x'";

async function withTable(pipe) {
  await begin(
    pipe,
    "CREATE TABLE t (id int PRIMARY KEY, email text, note text); INSERT INTO t VALUES (0, 'bo@x', 'stays')",
  );
  // Merges would remove the old versions by themselves.
  await pipe.clickhouse("ALTER TABLE t__versions MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1");
  return pipe;
}

/** Only the first of the row's versions meets the condition. The row is retained, so no sweep or repair removes it. */
async function addPerson(pipe, note = "planted") {
  await migrate(pipe, `INSERT INTO t VALUES (1, 'planted@x', '${note}')`);
  await pipe.postgres("UPDATE t SET email = 'planted@y' WHERE id = 1; TRUNCATE t");
}

async function expectErased(pipe) {
  await pipe.sync();
  expect(await tracesOf(pipe, "planted")).toEqual([]);
  expect(await lines(pipe, "SELECT DISTINCT id, note FROM t__versions")).toEqual(["0 | stays"]);
  expect(await lines(pipe, "SELECT DISTINCT id FROM t__history")).toEqual(["0"]);
  expect((await pipe.table("public.t")).notes.join()).not.toMatch(/erase/);
}

const READS =
  /^\s*(SELECT(?!.*pg_(logical_emit|replication_slot_advance))|WITH|EXPLAIN|BEGIN|COMMIT|COPY|LOCK|SET|RESET|(Batch)?Get|List)/s;

test("an erase that is killed after any of its writes is finished by the next", { timeout: 1_200_000 }, async () => {
  const pipe = await withTable(await newAwsPipe(SETTINGS, { leaseMs: 1000 }));
  const killedAt = new Set();
  // A kill at a read leaves what one after the write before it does. A write is known by its text, and by how many
  // ALTERs came before it.
  for (let isKilled = true; isKilled; ) {
    // Too large for a message, so that it goes through the bucket.
    await addPerson(pipe, `planted${randomBytes(250_000).toString("hex")}`);
    const host = pipe.newHost();
    let alters = 0;
    isKilled = false;
    const stop = interceptCalls(async ({ service, text }, proceed) => {
      if (isKilled) throw killed();
      const result = await proceed();
      if (service === "lambda" || READS.test(text)) return result;
      if (text.startsWith("ALTER")) alters++;
      const write = `${alters} ${service} ${text.replaceAll(/[0-9A-F]+\/[0-9A-F]+|[0-9a-fA-F-]{12,}|\d+/g, "#")}`;
      if (isKilled || killedAt.has(write)) return result;
      killedAt.add(write);
      isKilled = true;
      throw killed();
    });
    await new Pipe(host).erase("t", { where }).catch((error) => isKilled || Promise.reject(error));
    await host.idle("poller", "batch-sync", "copy");
    stop();
    await host.close();
    if (isKilled) {
      await lapseLeases(pipe.host.services, ["poller", "batch-sync", "copy", "control"]);
      await pipe.api.erase("t", { where });
    }
    await expectErased(pipe);
  }
  for (const write of [
    /DROP CONSTRAINT/,
    /t__versions.*DELETE WHERE/s,
    /t__history.*DELETE WHERE/s,
    /DeleteObjects/,
    /DeleteMessage/,
  ])
    expect([...killedAt]).toContainEqual(expect.stringMatching(write));
});

test("an erase that was cut short fails a health rule in time, and any later erase ends it", async () => {
  const pipe = await withTable(await newPipe(SETTINGS));
  await addPerson(pipe);
  const stop = interceptCalls(({ text }, proceed) =>
    /DELETE WHERE.*sipHash128/s.test(text) ? Promise.reject(killed()) : proceed(),
  );
  await expect(pipe.api.erase("t", { where })).rejects.toThrow("killed");
  stop();
  const causes = async (maxLagSeconds) =>
    (await pipe.api.status({ maxLagSeconds })).health.failing.find(({ rule }) => rule === "stale-table")?.causes;
  expect(await causes()).toBeUndefined();
  expect(await causes(0.001)).toContainEqual(
    expect.objectContaining({ table: "public.t", command: "walhouse erase --where false --yes public.t" }),
  );
  await pipe.api.erase("public.t", { where: "false" });
  await expectErased(pipe);
  expect(await causes(0.001)).toBeUndefined();
});

/** Runs `between` once, just before the first call that matches. */
function before(pattern, between) {
  let done = false;
  interceptCalls(async ({ text }, proceed) => {
    if (!done && pattern.test(text)) {
      done = true;
      await between();
    }
    return proceed();
  });
  return () => done;
}

test.for([
  ["has ended", (other) => other.sync()],
  ["has begun", (_other, pipe) => pollOnce(pipe).then(() => invoke(pipe, "batch-sync"))],
])("a rebuild that %s when the rows are deleted does not carry them on", async ([, advance]) => {
  const pipe = await withTable(await newPipe(SETTINGS));
  await addPerson(pipe);
  const raced = before(/DELETE WHERE.*sipHash128/s, async () => {
    await pipe.postgres("ALTER TABLE t RENAME id TO n");
    await advance(new Pipe(pipe.newHost()), pipe);
  });
  await pipe.api.erase("t", { where });
  await migrate(pipe, "ALTER TABLE t RENAME n TO id");
  await expectErased(pipe);
  expect(raced()).toBe(true);
});

test("an erase during a rebuild, or while one waits to be asked for, leaves nothing for it", async () => {
  for (const refresh of ["auto", "manual"]) {
    const pipe = await withTable(await newPipe({ ...SETTINGS, refresh }));
    await addPerson(pipe);
    await migrate(pipe, "INSERT INTO t VALUES (0, 'bo@x', 'stays')");
    await pipe.postgres("ALTER TABLE t RENAME id TO n");
    await pollOnce(pipe);
    await invoke(pipe, "batch-sync");
    expect((await pipe.table("public.t")).state).toMatch(/copying|needs-refresh/);
    // A rebuild carries only the last version of a row.
    await pipe.api.erase("t", { where: "email = 'planted@y'" });
    expect(await tracesOf(pipe, "planted")).toEqual([]);
    pipe.configure(SETTINGS);
    await migrate(pipe, "ALTER TABLE t RENAME n TO id");
    await expectErased(pipe);
  }
});

test.for(["t__versions", "t__history"])(
  "neither a late insert into %s nor a repeated message brings a row back",
  async (table) => {
    const pipe = await withTable(await newPipe(SETTINGS, { leaseMs: 1000 }));
    const { queue } = pipe.host.services.stores;
    await pipe.postgres(
      "INSERT INTO t VALUES (1, 'planted@x', ''); DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (2, 'planted@x', '')",
    );
    await pollOnce(pipe);
    const messages = await queue.receive(0);
    const [held, release] = [Promise.withResolvers(), Promise.withResolvers()];
    before(new RegExp(`^INSERT INTO .${table}`), async () => {
      await lapseLeases(pipe.host.services, ["batch-sync"]);
      held.resolve();
      await release.promise;
    });
    const late = invoke(pipe, "batch-sync").catch((error) => error);
    await held.promise;
    await pipe.postgres("DELETE FROM t WHERE id = 2");
    await pipe.api.erase("t", { where }).finally(release.resolve);
    expect(await late).toMatchObject({ code: "LEASE_LOST" });
    expect(messages).not.toEqual([]);
    for (const { body } of messages) await queue.send(body);
    await pipe.sync();
    expect(await lines(pipe, "SELECT id, note FROM t__versions WHERE NOT _is_deleted")).toEqual(["0 | stays"]);
    expect(await lines(pipe, "SELECT DISTINCT id FROM t__history")).toEqual(["0"]);
  },
);

test("an erase is refused while changes are parked, and removes them too once they are applied", async () => {
  const pipe = await withTable(await newAwsPipe(SETTINGS));
  await pipe.clickhouse("ALTER TABLE t__versions ADD CONSTRAINT closed CHECK id = 0");
  await expect(addPerson(pipe)).rejects.toThrow(/paused/);
  await pipe.postgres("DELETE FROM t WHERE id = 1");
  await expect(pipe.api.erase("t", { where })).rejects.toMatchObject({ code: "ERASE_BLOCKED" });
  await pipe.clickhouse("ALTER TABLE t__versions DROP CONSTRAINT closed");
  await pipe.sync();
  await migrate(pipe, "INSERT INTO t VALUES (2, 'planted@x', '')", "TRUNCATE t");
  expect(await tracesOf(pipe, "planted")).toContain("the bucket");
  await pipe.api.erase("t", { where: "email LIKE 'planted%'" });
  await expectErased(pipe);
});

test("a row that takes the key meanwhile stays", async () => {
  const pipe = await withTable(await newPipe(SETTINGS));
  await addPerson(pipe);
  before(/DELETE WHERE.*sipHash128/s, async () => {
    await pipe.postgres("INSERT INTO t VALUES (1, 'cy@x', 'new')");
    await new Pipe(pipe.newHost()).sync();
  });
  await pipe.api.erase("t", { where });
  expect(await lines(pipe, "SELECT id, note FROM t__versions ORDER BY id")).toEqual(["0 | stays", "1 | new"]);
});

test("rows that a DELETE FROM has hidden are removed", async () => {
  const pipe = await withTable(await newPipe(SETTINGS));
  await migrate(
    pipe,
    "INSERT INTO t VALUES (1, 'planted@x', ''), (0, 'bo@x', 'stays') ON CONFLICT (id) DO UPDATE SET id = 0",
    "TRUNCATE t",
  );
  await pipe.clickhouse("DELETE FROM t__versions WHERE id = 1");
  expect((await pipe.api.erase("t", { where })).tables[0].keys).toBe(1);
  await expectErased(pipe);
});

test("an erase takes 100,000 keys, and refuses more", { timeout: 300_000 }, async () => {
  const pipe = await withTable(await newAwsPipe(SETTINGS));
  await migrate(pipe, "INSERT INTO t SELECT n, 'planted@x', '' FROM generate_series(1, 100001) n", "TRUNCATE t");
  await expect(pipe.api.erase("t", { where })).rejects.toThrow(/More than 100,000 keys/);
  expect((await pipe.api.erase("t", { where: "id > 1" })).tables[0].keys).toBe(100_000);
  expect(await lines(pipe, "SELECT id FROM t__versions ORDER BY id")).toEqual(["0", "1"]);
});
