import fs from "node:fs";
import { expect, test } from "vitest";
import { createPipe, WalhouseError } from "../../../packages/index.ts";
import { walhouse } from "../../support/cli.ts";
import { expectSame } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

test("init writes settings that fit, prints only a script, and overwrites nothing", async () => {
  const pipe = await newPipe();
  await pipe.postgres(`CREATE SCHEMA billing; CREATE TABLE billing.invoices (id int PRIMARY KEY); CREATE TABLE log (n int);
    CREATE TABLE flyway_schema_history (id int PRIMARY KEY)`);
  const file = pipe.env.WALHOUSE_CONFIG;
  const before = fs.readFileSync(file, "utf8");
  expect(await walhouse(pipe.env, "init")).toMatchObject({ code: 1, output: expect.stringMatching(/already exists/) });
  expect(fs.readFileSync(file, "utf8")).toBe(before);

  fs.rmSync(file);
  const { code, stdout } = await walhouse({ ...pipe.env, WALHOUSE_CLICKHOUSE_URL: "" }, "init");
  expect(code).toBe(0);
  expect(stdout.split("\n").filter((line) => line && !/^(--|ALTER SYSTEM)/.test(line))).toEqual([]);
  expect(JSON.parse(fs.readFileSync(file, "utf8"))).toMatchObject({
    tables: ["billing.*", "public.*", "!public.flyway_schema_history"],
    keyless: "replicate",
  });
  expect((await walhouse(pipe.env, "check")).output).toMatch(/2 of the selected tables can be replicated/);
});

test("a program replicates with arguments alone, and gets errors with codes", async () => {
  const fixture = await newPipe();
  const {
    WALHOUSE_POSTGRES_URL: postgresUrl,
    WALHOUSE_CLICKHOUSE_URL: clickhouseUrl,
    WALHOUSE_STATE_DIR: stateDir,
  } = fixture.env;
  await fixture.postgres("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  await using pipe = createPipe({
    postgresUrl,
    clickhouseUrl,
    stateDir,
    env: {},
    settings: { name: fixture.name, syncInterval: 1 },
  });
  await expect(pipe.status()).rejects.toSatisfy(
    (error) => error instanceof WalhouseError && error.code === "NOT_SET_UP",
  );
  expect(() => createPipe({ settings: { tabels: [] } })).toThrow(/"tabels" is not a setting/);

  const stopping = new AbortController();
  const running = pipe.run({ signal: stopping.signal });
  await expect.poll(() => fixture.clickhouse("SELECT id FROM t"), { timeout: 60_000 }).toEqual([["1"]]);
  stopping.abort();
  await running;
  await expectSame(fixture, "SELECT id FROM t");
});
