// "Moving to AWS" in docs/running.md, onto the bundled functions.
import { expect, inject, onTestFinished, test } from "vitest";
import { expectSame, lines, withoutCopying } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";
import { asCommands } from "../support/user.ts";
import { startCommand } from "../support/watching.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { metricsIn } from "./support/scenario.ts";
import { deployLocally } from "./support/stage.ts";

const SETTINGS = { overrides: { "public.users": { exclude: ["secret"], history: true } } };

test.skipIf(cannotGoOffline("the import's test"))(
  "a pipe moves from one process to a stage with no new copy, and `ui` then watches it there",
  async () => {
    const pipe = await newPipe(SETTINGS);
    const here = asCommands(pipe, { settings: SETTINGS });
    await pipe.postgres("CREATE TABLE users (id int PRIMARY KEY, secret text); INSERT INTO users VALUES (1, 'a')");
    await here.sync();
    // Only the state knows that this column is withheld.
    await pipe.postgres("ALTER TABLE users RENAME secret TO renamed");

    const cleanUp = new AsyncDisposableStack();
    onTestFinished(() => cleanUp.disposeAsync());
    const stage = await deployLocally({
      stackEnv: inject("stackEnv"),
      secrets: { PostgresUrl: pipe.env.WALHOUSE_POSTGRES_URL, ClickhouseUrl: pipe.env.WALHOUSE_CLICKHOUSE_URL },
      cleanUp,
      settings: { name: pipe.name, ...SETTINGS },
    });
    const importFrom = (folder) => stage.walhouse("import", folder);
    const folder = pipe.env.WALHOUSE_STATE_DIR;

    await withoutCopying(pipe, "users", async () => {
      await stage.tick();
      expect(stage.lambda.failures[0].errorMessage).toMatch(/read by another deployment/);
      await expect(importFrom(`${folder}-mistyped`)).rejects.toThrow("NOT_SET_UP");
      await here.pause();
      await pipe.host.call("poller", { trigger: "request" });
      await expect(importFrom(folder)).rejects.toThrow(/still queued.*IMPORT_REFUSED/);
      await here.resume();

      await here.sync();
      await pipe.postgres("INSERT INTO users VALUES (2, 'b')");
      expect(await importFrom(folder)).toContain("has moved here with 1 table");
      await expect(importFrom(folder)).rejects.toThrow("has a state here already");
      await pipe.postgres("ALTER TABLE users ADD tier int DEFAULT 5; INSERT INTO users VALUES (3, 'c')");
      await stage.tickUntil(async () => (await lines(pipe, "SELECT count() FROM users"))[0] === "3");
    });
    await expectSame(pipe, "SELECT id, tier FROM users ORDER BY id");
    expect(await lines(pipe, "SELECT id, _operation FROM users__history ORDER BY id")).toEqual([
      "1 | copy",
      "2 | insert",
      "3 | insert",
    ]);
    await expect(pipe.clickhouse("SELECT renamed FROM users")).rejects.toThrow("UNKNOWN_IDENTIFIER");
    expect(metricsIn(stage.lambda.log).filter(({ metricName }) => /Gaps|Refreshes$/.test(metricName))).toEqual([]);
    await expect(here.sync()).rejects.toThrow();
    await expect(here.teardown()).rejects.toMatchObject({ code: "SLOT_TAKEN" });

    const url = await startCommand(stage.shellEnv, ["ui", "--listen", "0"]).url;
    const get = async (path) => (await fetch(url + path)).json();
    expect(await get("healthz")).toEqual({ healthy: true, failing: [], unchecked: [] });
    // A chart leaves out the step that has begun, which lasts a minute at most.
    const highestSlot = async () => Math.max(...(await get("page/charts.json?range=1h")).slotBytes);
    await expect.poll(highestSlot, { timeout: 90_000, interval: 1000 }).toBeGreaterThan(0);
    await stage.walhouse("teardown", "--yes");
  },
);
