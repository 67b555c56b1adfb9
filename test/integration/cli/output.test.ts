import { expect, test } from "vitest";
import { walhouse } from "../../support/cli.ts";
import { newPipe } from "../../support/new-pipe.ts";

const NAME = "a\nForged\u009b31m\u007f\u2028\u202e";

test("no command lets a name start a line or steer the terminal, and JSON and SQL keep the name", async () => {
  const pipe = await newPipe();
  await pipe.postgres(`CREATE TABLE "${NAME}" (id int PRIMARY KEY, "${NAME}" int); INSERT INTO "${NAME}" VALUES (1);
    CREATE UNLOGGED TABLE "b\\${NAME}" (id int PRIMARY KEY)`);
  const outputs = {};
  for (const command of [
    "check",
    "check --json",
    "check --sql",
    "setup",
    "sync",
    "status",
    "status --json",
    "verify",
  ]) {
    const { output } = await walhouse(pipe.env, ...command.split(" "));
    outputs[command] = output;
    expect(output, command).toContain("Forged");
    expect(output, command).not.toMatch(/^Forged|[^\n -~→]/m);
  }
  expect(JSON.parse(outputs["status --json"]).tables[0].table).toBe(`public.${NAME}`);
  await pipe.postgres(/Fix: (ALTER TABLE .*)/.exec(outputs.status)[1]);
  expect(await pipe.postgres("SELECT relname FROM pg_class WHERE relpersistence = 'u'")).toEqual([]);
});
