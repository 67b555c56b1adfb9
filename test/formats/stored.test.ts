import fs from "node:fs";
import { expect, test } from "vitest";
import { begin, lines } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";

test("a pipe that was stored in format 1 carries on", async () => {
  const { items, objects, messages, statements } = JSON.parse(
    fs.readFileSync(new URL("v1.json", import.meta.url), "utf8"),
  );
  const pipe = await newPipe({ name: "recorded" });
  const { aws } = pipe.host.runtime;
  await aws.provide();
  for (const [id, item] of Object.entries(items))
    await aws.table.put(id, item.base64 ? { bytes: { B: Buffer.from(item.base64, "base64") } } : item);
  for (const [key, base64] of Object.entries(objects)) await aws.bucket.put(key, Buffer.from(base64, "base64"));
  for (const body of messages) await aws.queue.send(body);
  for (const statement of statements) await pipe.clickhouse(statement);

  await pipe.host.call("batch-sync", { retry: true });
  expect(await lines(pipe, "SELECT id, nick, born, legs FROM pets ORDER BY id")).toEqual([
    "1 | a | 2020-01-02 | 4",
    "3 | c | NULL | 4",
    "4 | d | NULL | 2",
  ]);
  expect(await lines(pipe, "SELECT id FROM held")).toEqual(["7"]);
  expect((await pipe.status()).tables.map((table) => table.state)).toEqual(["streaming", "streaming"]);
});

test("a message in a newer format stops the pipe, and stays on the queue", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.host.runtime.aws.queue.send(JSON.stringify({ format: 2 }));
  await expect(pipe.sync()).rejects.toMatchObject({ code: "FORMAT_UNKNOWN" });
  const [first] = await pipe.host.runtime.aws.queue.receive(1);
  expect(first.body).toBe('{"format":2}');
});
