import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { onTestFinished } from "vitest";
import { openPipe } from "../../support/pipe.ts";
import { startTestStack } from "../../support/stack.ts";

/** Sets a pipe up with the tables `t` and `u`. */
export async function withTables(pipe, rows = 5) {
  for (const table of ["t", "u"])
    await pipe.postgres(`CREATE TABLE ${table} (id int PRIMARY KEY, v text);
      INSERT INTO ${table} SELECT i, 'first' FROM generate_series(1, ${rows}) i`);
  await pipe.setup();
  return pipe;
}

/** An insert, an update and a delete in each of the two. */
export const changeBoth = (pipe, n = 1) =>
  pipe.postgres(
    ["t", "u"]
      .map(
        (table) => `INSERT INTO ${table} VALUES (${-n}, 'new'); UPDATE ${table} SET v = 'changed ${n}' WHERE id = 5;
          DELETE FROM ${table} WHERE id = ${n}`,
      )
      .join(";"),
  );

/** One invocation, in a process of its own as on Lambda, that starts no other. */
export const invoke = (pipe, name, event = {}) => Object.assign(pipe.newHost(), { triggers: false }).call(name, event);

export const pollOnce = (pipe) => invoke(pipe, "poller", { trigger: "request" });

/** For tests that stop a server, or change its settings. */
export async function ownStack() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  // Servers are killed here, and never their machine.
  const stack = await startTestStack({ dir, postgresSettings: { fsync: "off" } });
  return {
    ...stack,
    /** A pipe that is removed when the test ends. */
    async newPipe(settings, tuning) {
      const pipe = await openPipe(stack.env, settings, tuning);
      onTestFinished(() => pipe.close());
      return pipe;
    },
    async remove() {
      await stack.stop();
      fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
