import fs from "node:fs";
import { expect, test } from "vitest";
import { begin, lines } from "../support/expectations.ts";
import { newAwsPipe } from "../support/new-pipe.ts";

/** Format 1's recording has documents as DynamoDB's own items. */
const documentOf = (item) =>
  item.pk
    ? { format: Number(item.stateFormat.N), head: item.head.S, bodyName: item.bodyName.S, saves: Number(item.saves.N) }
    : item;

async function putDocument(state, id, document) {
  const claim = { holder: "test", untilMs: 0 };
  await state.acquire(id, claim, Date.now());
  expect(await state.commit(id, claim, document)).toBe(true);
}

test.for([1, 2])("a pipe that was stored in format %i carries on", async (format) => {
  const { items, objects, messages, statements } = JSON.parse(
    fs.readFileSync(new URL(`v${format}.json`, import.meta.url), "utf8"),
  );
  const pipe = await newAwsPipe({ name: "recorded" });
  const { stores } = pipe.host.services;
  await stores.provide();
  await stores.state.delete(await stores.state.ids());
  for (const [id, item] of Object.entries(items)) {
    if (item.base64) await stores.state.putItems(new Map([[id, Buffer.from(item.base64, "base64")]]));
    else await putDocument(stores.state, id, documentOf(item));
  }
  for (const [key, base64] of Object.entries(objects)) await stores.blobs.put(key, Buffer.from(base64, "base64"));
  for (const body of messages) await stores.queue.send(body);
  for (const statement of statements) await pipe.clickhouse(statement);

  await pipe.host.call("batch-sync", { retry: true });
  expect(await lines(pipe, "SELECT id, nick, born, legs FROM pets FINAL ORDER BY id")).toEqual([
    "1 | a | 2020-01-02 | 4",
    "3 | c | NULL | 4",
    "4 | d | NULL | 2",
  ]);
  expect(await lines(pipe, "SELECT id FROM held FINAL")).toEqual(["7"]);
  expect((await pipe.status()).tables.map((table) => table.state)).toEqual(["streaming", "streaming"]);
});

test("a message in a newer format stops the pipe, and stays on the queue", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.host.services.stores.queue.send(JSON.stringify({ format: 2 }));
  await expect(pipe.sync()).rejects.toMatchObject({ code: "FORMAT_UNKNOWN" });
  const [first] = await pipe.host.services.stores.queue.receive(1);
  expect(first.body).toBe('{"format":2}');
});

test.for([
  ["a newer format", { format: 4 }, "FORMAT_UNKNOWN"],
  ["a field of the wrong type", { head: '{"cursor": 7}' }, "STATE_DAMAGED"],
])("state with %s is refused, and left as it is", async ([, change, code]) => {
  const pipe = await newAwsPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  const { state } = pipe.host.services.stores;
  const document = { ...(await state.read("batch-sync")), ...change };
  await putDocument(state, "batch-sync", document);
  await expect(pipe.sync({ patienceMs: 0 })).rejects.toMatchObject({ code });
  expect(await state.read("batch-sync")).toEqual(document);
});
