import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { WalhouseError } from "../../packages/common/errors.ts";
import { LAMBDA_PACE } from "../../packages/engine/schedule/cadence.ts";
import { begin, lines, migrate } from "../support/expectations.ts";
import { postgres } from "../support/pipe.ts";
import { ownStack, pollOnce } from "./support/fixtures.ts";

// A transaction in any database of a server ends its quiet, so these tests have a server to themselves.
let stack;
beforeAll(async () => {
  stack = await ownStack();
  const url = stack.env.WALHOUSE_POSTGRES_URL;
  await postgres(url, "ALTER SYSTEM SET autovacuum = off");
  await postgres(url, "SELECT pg_reload_conf()");
});
afterAll(() => stack.remove());

const fire = async (pipe, event) => {
  pipe.host.pace = LAMBDA_PACE;
  await pipe.host.call("poller", event);
  await pipe.host.idle("batch-sync");
};

test("polls of a quiet source write nothing to it, and still show that the tables are fresh", async () => {
  const pipe = await stack.newPipe({ batchSize: 2 });
  await begin(pipe, "CREATE TABLE t (id serial PRIMARY KEY)");
  const written = () =>
    pipe.postgres(`SELECT pg_current_snapshot(), count(*) FROM
    pg_logical_slot_peek_binary_changes('${pipe.slot}', NULL, NULL, 'proto_version', '1', 'publication_names', '${pipe.name}', 'messages', 'true')`);
  await fire(pipe, {});
  const [before, { syncedTo }] = [await written(), await pipe.table("public.t")];
  const leases = vi.spyOn(pipe.host.services.state.poller, "hold");
  await fire(pipe, { trigger: "tick" });
  expect(leases).not.toHaveBeenCalled();
  await fire(pipe, {});
  expect(await written()).toEqual(before);
  expect((await pipe.table("public.t")).syncedTo > syncedTo).toBe(true);

  await pipe.postgres("SET synchronous_commit = off; INSERT INTO t SELECT FROM generate_series(1, 2)");
  await fire(pipe, { trigger: "tick" });
  expect(await lines(pipe, "SELECT count() FROM t")).toEqual(["2"]);
});

test("a paused pipe with changes on its queue goes quiet too", async () => {
  const pipe = await stack.newPipe({ batchSize: 1 });
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.api.pause();
  await pipe.postgres("INSERT INTO t VALUES (1)");
  await fire(pipe, {});
  const before = await pipe.postgres("SELECT pg_current_snapshot()");
  await fire(pipe, { trigger: "tick" });
  await fire(pipe, {});
  expect(await pipe.postgres("SELECT pg_current_snapshot()")).toEqual(before);
  await pipe.api.resume();
  await pipe.host.call("batch-sync", {});
  expect(await lines(pipe, "SELECT id FROM t")).toEqual(["1"]);
});

test("new settings, a refresh and a dropped slot are all taken up on a quiet source", async () => {
  const pipe = await stack.newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  const until = (read) =>
    expect.poll(
      async () => {
        await fire(pipe, {});
        await pipe.host.idle("copy");
        return read();
      },
      { timeout: 30_000 },
    );
  pipe.configure({ overrides: { t: { target: "renamed" } } });
  await until(() => lines(pipe, "SELECT id FROM renamed")).toEqual(["1"]);
  await pipe.refresh("t");
  await until(async () => [pipe.metrics.Refreshes, (await pipe.table("public.t")).state]).toEqual([1, "streaming"]);
  await pipe.postgres(`SELECT pg_drop_replication_slot('${pipe.slot}')`);
  await fire(pipe, { trigger: "tick" });
  expect(pipe.metrics.Gaps).toBeGreaterThan(0);
});

test("a last segment that is lost shows as a gap, though the source stays quiet", async () => {
  const pipe = await stack.newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.postgres("INSERT INTO t VALUES (1)");
  await pollOnce(pipe);
  const { queue } = pipe.host.services.stores;
  await queue.delete(await queue.receive(30));
  await fire(pipe, {});
  expect(pipe.metrics.Gaps).toBe(1);
});

test("a message that was applied but not deleted leaves the queue, though the source stays quiet", async () => {
  const pipe = await stack.newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  const { queue } = pipe.host.services.stores;
  vi.spyOn(queue, "delete").mockImplementationOnce((messages) => queue.hide(messages, 0));
  await migrate(pipe, "INSERT INTO t VALUES (1)");
  await fire(pipe, {});
  expect(await queue.depth()).toBe(0);
});

test("a scheduled pass that fails still has the minute's other polls follow", async () => {
  const pipe = await stack.newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  const ticks = vi.spyOn(pipe.host, "delayPolls");
  vi.spyOn(pipe.host.services.state.poller, "hold").mockRejectedValueOnce(new WalhouseError("AWS_UNAVAILABLE", "down"));
  await expect(fire(pipe, {})).rejects.toThrow("down");
  expect(ticks.mock.calls[0][0]).toHaveLength(5);
});
