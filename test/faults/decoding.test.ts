import { expect, test } from "vitest";
import { newPipe } from "../support/new-pipe.ts";
import { pollOnce, withTables } from "./support/fixtures.ts";
import { interceptCalls } from "./support/outside-calls.ts";

// On PostgreSQL 15.14, a second call on such a connection crashes the server.
test("a connection on which decoding has failed is never used again", async () => {
  const pipe = await withTables(await newPipe());
  await pipe.postgres("INSERT INTO t VALUES (9, repeat('x', 9))");
  const failed = new Set();
  const reused = [];
  interceptCalls(async ({ text, client }, proceed) => {
    if (failed.has(client)) reused.push(text);
    if (failed.size > 0 || !text.includes("pg_logical_slot_peek")) return proceed();
    return client.query("SELECT convert_from('\\xe9', 'UTF8')").finally(() => failed.add(client));
  });
  expect(await pollOnce(pipe)).toMatchObject({ outcome: "reached" });
  expect([failed.size, reused]).toEqual([1, []]);
});
