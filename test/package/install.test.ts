import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { FUNCTIONS } from "../infra/support/bundle.ts";
import { linkedToFunction } from "../infra/support/links.ts";
import { cannotGoOffline } from "../infra/support/offline.ts";
import { openApp } from "../infra/support/project.ts";
import { CHECKOUT, FETCHING, megabytesIn, openScratch, run, startDev } from "./support.ts";

/** Fails a program that imports the AWS SDK. */
const NO_AWS_SDK = `data:text/javascript,${encodeURIComponent(`
  import { registerHooks } from "node:module";
  registerHooks({ resolve(name, context, next) {
    if (name.startsWith("@aws-sdk/")) throw new Error(name + " was imported");
    return next(name, context);
  } });`)}`;

const scratch = openScratch();
afterAll(() => fs.rmSync(scratch, { recursive: true }));

async function pack() {
  const { stdout } = await run(CHECKOUT, ["npm", "pack", "--json", "--pack-destination", scratch]);
  return path.join(scratch, JSON.parse(stdout)[0].filename);
}

// The git URL holds the last commit, not the work tree.
describe.each([
  ["a tarball", pack],
  ["a git URL", () => `git+${pathToFileURL(CHECKOUT).href}`],
])("installed from %s", (from, source) => {
  const app = fs.mkdtempSync(path.join(scratch, "app-"));
  const walhouse = path.join(app, "node_modules/.bin/walhouse");

  beforeAll(async () => {
    fs.cpSync(path.join(import.meta.dirname, "app"), app, { recursive: true });
    fs.writeFileSync(path.join(app, "package.json"), '{ "type": "module" }');
    await run(app, ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", await source()]);
  });

  test("takes under 150 MB, with neither SST nor the local stack", async () => {
    const modules = path.join(app, "node_modules");
    const megabytes = await megabytesIn(modules);
    console.log(`The install from ${from} takes ${megabytes.toFixed(0)} MB.`);
    expect(megabytes).toBeLessThan(150);
    expect(fs.readdirSync(modules).filter((name) => /^@?(sst|chdb|dynalite|fauxqs|ffi-rs)/.test(name))).toEqual([]);
  });

  test("demo names the fix when npm fails, and leaves nothing in the cache", async () => {
    const env = { XDG_CACHE_HOME: path.join(app, "cache"), npm_config_cache: path.join(app, "no-npm-cache") };
    const demo = run(app, [walhouse, "demo"], { ...env, npm_config_offline: "true" });
    await expect(demo).rejects.toThrow(/npm install -D chdb@.*PROGRAM_MISSING/);
    expect(fs.readdirSync(path.join(app, "cache/walhouse"))).toEqual([]);
  });

  test("demo succeeds, and fetches the local stack's packages only if no earlier run has", async () => {
    const fetched = () => fs.globSync("cache/walhouse/local-stack-*", { cwd: scratch });
    const isFirstUse = fetched().length === 0;
    const { stdout, stderr } = await run(app, [walhouse, "demo"]);
    expect(stdout).toMatch(/ADD COLUMN/);
    expect(FETCHING.test(stderr)).toBe(isFirstUse);

    const versions = (folder) =>
      Object.entries(JSON.parse(fs.readFileSync(path.join(folder, "package-lock.json"), "utf8")).packages)
        .filter(([place]) => place)
        .map(([place, { version }]) => `${place.split("node_modules/").at(-1)}@${version}`);
    expect(fetched()).toHaveLength(1);
    expect(versions(CHECKOUT)).toEqual(expect.arrayContaining(versions(path.join(scratch, fetched()[0]))));
  });

  describe("on the stack that dev serves", () => {
    let dev, postgres;
    beforeAll(async () => {
      dev = await startDev(walhouse, app);
      postgres = new pg.Client(dev.env.WALHOUSE_POSTGRES_URL);
      await postgres.connect();
    });
    afterAll(async () => {
      await postgres?.end();
      expect(await dev.stop()).toEqual([0, null]);
    });

    async function bodiesIn(table) {
      const body = `SELECT body FROM walhouse.${table} FINAL ORDER BY id`;
      return (await fetch(new URL(dev.env.WALHOUSE_CLICKHOUSE_URL).origin, { method: "POST", body })).text();
    }
    const create = (table) =>
      postgres.query(
        `CREATE TABLE ${table} (id int PRIMARY KEY, body text); INSERT INTO ${table} VALUES (1, 'copied')`,
      );

    test("the CLI replicates", async () => {
      await create("notes");
      fs.writeFileSync(path.join(app, "walhouse.json"), '{ "tables": ["public.notes"] }');
      await run(app, [walhouse, "setup"], dev.env);
      await run(app, [walhouse, "sync"], dev.env);
      await postgres.query("INSERT INTO notes VALUES (2, 'streamed')");
      await run(app, [walhouse, "sync"], dev.env);
      expect(await bodiesIn("notes")).toBe("copied\nstreamed\n");
    });

    test("`ui` serves the page that the package has built", async () => {
      const ui = spawn(walhouse, ["ui", "--listen", "0"], { cwd: app, env: { ...process.env, ...dev.env } });
      onTestFinished(() => void ui.kill());
      const [line] = await once(createInterface({ input: ui.stdout }), "line");
      const get = async (file) => (await fetch(JSON.parse(line).url + file)).text();
      expect(await get("")).toContain("<title");
      expect(await get("app.js")).toContain("Lost contact");
      expect(await get("metrics")).toContain('walhouse_table_state{table="public.notes"');
    });

    test("a TypeScript program type-checks, and replicates on the embedded store without the AWS SDK", async () => {
      await run(app, [path.join(CHECKOUT, "node_modules/.bin/tsc")]);
      await create("tasks");
      const urls = { POSTGRES_URL: dev.env.WALHOUSE_POSTGRES_URL, CLICKHOUSE_URL: dev.env.WALHOUSE_CLICKHOUSE_URL };
      const { stdout } = await run(app, [process.execPath, "--import", NO_AWS_SDK, "replicate.ts"], urls);
      expect(JSON.parse(stdout)).toEqual({ refusal: "TABLE_MISSING", tables: ["public.tasks"] });
      expect(await bodiesIn("tasks")).toBe("copied\n");
      expect(fs.readdirSync(path.join(app, "state"))).not.toEqual([]);
    });
  });

  test.skipIf(cannotGoOffline("the SST app's test"))(
    "an SST app with two pipes type-checks and evaluates",
    async () => {
      const { evaluate, typeCheck } = await openApp(app, fs.mkdtempSync(path.join(scratch, "home-")));
      const [checked, stack] = await Promise.all([typeCheck("tsconfig.sst.json"), evaluate({ stage: "live" })]);
      expect(checked).toEqual({ ok: true, output: "" });
      expect(stack.all("sqs/queue")).toHaveLength(5);
      expect(stack.one("sqs/queue", ({ id }) => id === "ChangesQueue").retained).toBe(false);

      for (const pipe of ["Analytics", "Audit"]) {
        const functions = stack.functionsOf(pipe);
        expect(linkedToFunction(functions.poller).queueUrl).toBe(stack.queueOf("Changes", pipe).url);
        for (const name of FUNCTIONS) {
          expect(functions[name].build.inputs).toContain(`node_modules/walhouse/dist/functions/${name}.js`);
          expect(functions[name].build.exports).toEqual(["handler"]);
        }
      }
      const { folder } = stack.functionsOf("Audit").poller.build;
      const invoke = `const { handler } = await import("./bundle.mjs");
      console.log((await handler({ Records: [] }, { getRemainingTimeInMillis: () => 9000 })).outcome)`;
      expect((await run(folder, [process.execPath, "--eval", invoke])).stdout).toBe("stale\n");
    },
  );
});
