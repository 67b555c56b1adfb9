import { expect, test } from "vitest";
import { begin, expectSame, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

test("state larger than a DynamoDB item is split, and a table of 1,500 columns migrates", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `DO $$ BEGIN EXECUTE format('CREATE TABLE wide (id int PRIMARY KEY, %s)',
    (SELECT string_agg('c' || n || ' int2', ', ') FROM generate_series(1, 1400) n)); END $$; INSERT INTO wide (id, c1400) VALUES (1, 7)`,
  );
  await migrate(
    pipe,
    `DO $$ BEGIN EXECUTE format('ALTER TABLE wide %s', (SELECT string_agg(format('ADD d%s text DEFAULT %L', n,
    (SELECT string_agg(encode(sha512((n * 1000 + k)::text::bytea), 'base64'), '') FROM generate_series(1, 70) k)), ', ') FROM generate_series(1, 99) n)); END $$`,
    "ALTER TABLE wide RENAME c1 TO first",
  );
  await expectSame(pipe, "SELECT id, first, c1400, d1, d99 FROM wide");
  expect(await pipe.host.services.stores.state.ids()).toContainEqual(expect.stringMatching(/^batch-sync#\w+#\d+#1$/));
});
