import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { Pipe } from "../../packages/hosts/process/pipe.ts";
import { mutate } from "../support/audit.ts";
import { begin, migrate } from "../support/expectations.ts";
import { expectHashed, HASH_KEY, withHashKey } from "../support/hashing.ts";
import { newAwsPipe } from "../support/new-pipe.ts";
import { recordTraffic, tracesOf } from "../support/traces.ts";
import { pollOnce } from "./support/fixtures.ts";
import { interceptCalls, killed, lapseLeases } from "./support/outside-calls.ts";

/** Kills one `sync` after another, each at its first write of a kind that none was killed at, until one ends. */
async function syncThroughKills(pipe) {
  const killedAt = new Set();
  for (let isKilled = true; isKilled; ) {
    const host = pipe.newHost();
    isKilled = false;
    const stop = interceptCalls(async ({ service, text }, proceed) => {
      if (isKilled) throw killed();
      const result = await proceed();
      const kind = /^(SendMessage|PutObject|DeleteMessage|INSERT|ALTER|CREATE|RENAME|EXCHANGE)/.exec(text)?.[0];
      if (!kind || isKilled || killedAt.has(service + kind)) return result;
      killedAt.add(service + kind);
      isKilled = true;
      throw killed();
    });
    await new Pipe(host).sync().catch((error) => isKilled || Promise.reject(error));
    await host.idle("poller", "batch-sync", "copy");
    stop();
    await host.close();
    await lapseLeases(pipe.host.services);
  }
  expect(killedAt.size).toBeGreaterThan(2);
}

test("a value that is planted in hashed columns is found nowhere, and one in a plain column everywhere", {
  timeout: 600_000,
}, async () => {
  const pipe = await withHashKey(
    await newAwsPipe({ overrides: { "*.*": { hash: ["*email"], history: true } } }, { leaseMs: 1000 }),
  );
  pipe.isDamaged = true;
  const traffic = recordTraffic(pipe);
  // The plain value is too large for a message, so that the row goes through the bucket.
  const large = `'visible${randomBytes(250_000).toString("hex")}'`;
  const long = "repeat('planted', 900)";
  await begin(
    pipe,
    `CREATE TABLE users (id int PRIMARY KEY, email text, note text, spare int); ALTER TABLE users ALTER email SET STORAGE EXTERNAL;
     CREATE TABLE whole (LIKE users INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
     CREATE TABLE log (id int, email text) PARTITION BY LIST (email); CREATE TABLE log_1 PARTITION OF log FOR VALUES IN ('planted');
     INSERT INTO users VALUES (1, ${long}, 'visible'); INSERT INTO whole TABLE users; INSERT INTO log VALUES (1, 'planted')`,
  );
  const steps = [
    // Inserts, and long values that an update leaves alone.
    `INSERT INTO users VALUES (2, 'planted', ${large}); INSERT INTO log VALUES (2, 'planted');
     UPDATE users SET spare = 1; UPDATE whole SET spare = 1`,
    // Defaults, and cells that could be another column's.
    `ALTER TABLE users ADD old_email text DEFAULT 'planted', ADD city text DEFAULT 'visible'; INSERT INTO users VALUES (3, 'planted');
     ALTER TABLE whole DROP spare, ADD new_email text; INSERT INTO whole VALUES (2, 'planted', '', 'planted')`,
    // Renames, a rebuild and a twin.
    `ALTER TABLE users RENAME email TO contact; ALTER TABLE users RENAME TO people; ALTER TABLE people ALTER id TYPE int8;
     INSERT INTO people VALUES (4, 'planted'); CREATE TABLE people_backup AS TABLE people`,
  ];
  for (const sql of steps) {
    await pipe.postgres(sql);
    await syncThroughKills(pipe);
  }

  // An error, parked changes, and a repair.
  await pipe.clickhouse("ALTER TABLE people__versions ADD CONSTRAINT closed CHECK contact = ''");
  await expect(migrate(pipe, "INSERT INTO people VALUES (5, 'planted', 'visible')")).rejects.toThrow(/paused/);
  await pipe.clickhouse("ALTER TABLE people__versions DROP CONSTRAINT closed");
  await pipe.sync();
  await mutate(pipe, "people", "UPDATE contact = '' WHERE id = 2");
  expect(await pipe.api.verify(["people"], { repair: true })).toMatchObject([{ repaired: 1, differences: [] }]);

  await expectHashed(pipe, "id, h(contact), h(old_email)", "people");
  await expectHashed(pipe, "id, h(contact), h(old_email)", "people_backup");
  await expectHashed(pipe, "id, h(email), h(new_email)", "whole");
  await expectHashed(pipe, "id, h(email)", "log");
  await pipe.postgres("INSERT INTO people VALUES (6, 'planted', 'visible')");
  await pollOnce(pipe);
  expect([await tracesOf(pipe, "planted", traffic), await tracesOf(pipe, HASH_KEY, traffic)]).toEqual([[], []]);
  expect(await tracesOf(pipe, "visible", traffic)).toEqual(
    expect.arrayContaining([
      "ClickHouse table people__history",
      "ClickHouse table people__versions",
      "a message to the queue",
      "a statement to ClickHouse",
      "a write to the state",
      "an object for the bucket",
      "status",
      "the bucket",
      "the queue",
      "the state",
    ]),
  );
});
