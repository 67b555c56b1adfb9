import { isBuiltin } from "node:module";
import { afterAll, beforeAll, describe, expect, inject, test } from "vitest";
import { METRIC_NAMESPACE } from "../../packages/common/metrics.ts";
import { tickBody } from "../../packages/hosts/lambda/ticks.ts";
import { parseSettings } from "../../packages/settings/schema.ts";
import { columnsOf } from "../support/expectations.ts";
import { openPipe, postgres } from "../support/pipe.ts";
import { FUNCTIONS } from "./support/bundle.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { metricsIn, prepareSource, runScenario } from "./support/scenario.ts";
import { grantsTo, seriesIn } from "./support/stack.ts";
import { deployLocally } from "./support/stage.ts";

const PASSWORD = "not-for-the-log";
const { batchSize: BATCH_SIZE } = parseSettings({});

const allows = ({ action, resource }, call) =>
  action === call.action &&
  (resource.endsWith("*") ? call.resource.startsWith(resource.slice(0, -1)) : call.resource === resource);

describe.skipIf(cannotGoOffline("the bundles' tests"))(
  "the bundled functions, run as the stack configures them",
  () => {
    const cleanUp = new AsyncDisposableStack();
    let pipe, stage;
    beforeAll(async () => {
      const stackEnv = inject("stackEnv");
      pipe = await openPipe(stackEnv);
      cleanUp.defer(() => postgres(stackEnv.WALHOUSE_POSTGRES_URL, `DROP ROLE IF EXISTS ${pipe.name}`));
      cleanUp.defer(() => pipe.close());
      const secrets = {
        PostgresUrl: await prepareSource(pipe, PASSWORD),
        ClickhouseUrl: pipe.env.WALHOUSE_CLICKHOUSE_URL,
      };
      stage = await deployLocally({
        stackEnv,
        secrets,
        cleanUp,
        settings: { name: pipe.name, defaults: "clickpipes", audit: 0.5 },
      });
      await runScenario(pipe, stage);
    });
    afterAll(() => cleanUp.disposeAsync());

    const slots = async () =>
      (await pipe.postgres(`SELECT FROM pg_replication_slots WHERE slot_name = '${pipe.slot}'`)).length;

    // These come first, so that their calls are checked against the roles too.
    test("deliver a burst at the next tick, long before the interval ends", async () => {
      const rows = async () => Number(await pipe.clickhouse("SELECT count() FROM customers"));
      await stage.dropTicks();
      await stage.tick();
      const before = await rows();
      await pipe.postgres(`INSERT INTO customers (id) SELECT generate_series(1001, ${1000 + BATCH_SIZE})`);
      const [first] = await stage.deliverTicks(20);
      expect([first.result.outcome, await rows()]).toEqual(["reached", before + BATCH_SIZE]);
    });

    test.each([tickBody(5, Date.now() - 66_000), "no tick", "null"])("drop the tick %s at no cost", async (body) => {
      const calls = stage.front.calls.length;
      expect(await stage.lambda.invoke("poller", { Records: [{ body }] })).toEqual({ result: { outcome: "stale" } });
      expect(stage.front.calls).toHaveLength(calls);
    });

    test("share a copy out among invocations", () => {
      const resource = stage.stack.functions.copy.lambda.arn;
      expect(stage.front.calls).toContainEqual({ caller: "copy", action: "lambda:InvokeFunction", resource });
    });

    describe.each(FUNCTIONS)("%s", (name) => {
      const calls = () => stage.front.calls.filter(({ caller }) => caller === name);
      const grants = () => grantsTo(stage.stack, stage.stack.functions[name]);

      test("makes only calls that its own role allows", () => {
        expect(calls().filter((call) => !grants().some((grant) => allows(grant, call)))).toEqual([]);
      });

      test("uses all that its role allows", () => {
        expect(grants().filter((grant) => !calls().some((call) => allows(grant, call)))).toEqual([]);
      });

      test("holds none of the local stack or the status page, and needs nothing beside its bundle", () => {
        const { inputs, externals } = stage.stack.functions[name].build;
        expect(inputs).toContain(`functions/${name}.ts`);
        const foreign = /^packages\/(dev|hosts\/(cli|sst|http|page))\/|chdb|fauxqs|dynalite|preact|uplot|prom-client/;
        expect(inputs.filter((file) => foreign.test(file))).toEqual([]);
        // pg asks for pg-native only when told to use it.
        expect(externals.filter((module) => !isBuiltin(module) && module !== "pg-native")).toEqual([]);
      });
    });

    test("fail only while the bucket is out of reach", () => {
      expect(
        new Set(stage.lambda.failures.map(({ name, errorMessage }) => `${name} ${errorMessage.split(":")[0]}`)),
      ).toEqual(new Set(["batch-sync S3"]));
    });

    test("emit exactly the series that the alarms and the dashboard name", () => {
      const identify = ({ namespace, metricName, dimensions }) => JSON.stringify([namespace, metricName, dimensions]);
      const named = seriesIn(stage.stack).filter(({ namespace }) => namespace === METRIC_NAMESPACE);
      expect(named).not.toEqual([]);
      expect(new Set(metricsIn(stage.lambda.log).map(identify))).toEqual(new Set(named.map(identify)));
    });

    test("log only JSON, with no secret in it", () => {
      const lines = stage.lambda.log.map(({ line }) => line);
      expect(lines.map((line) => JSON.parse(line))).toContainEqual(
        expect.objectContaining({ code: "AWS_UNAVAILABLE" }),
      );
      const secrets = [PASSWORD, pipe.env.WALHOUSE_CLICKHOUSE_URL];
      expect(lines.filter((line) => secrets.some((secret) => line.includes(secret)))).toEqual([]);
    });

    test("drop the slot when the stage is removed, and at no other step of its life", async () => {
      const { input } = stage.stack.one("lambda/invocation");
      const step = (action) => stage.lambda.invoke("poller", { ...JSON.parse(input), tf: { action } });
      const hasSlot = async () => (await stage.lambda.invoke("poller", { stage: "has-slot" })).result.hasSlot;
      for (const action of ["create", "update"]) expect(await step(action)).toEqual({ result: {} });
      expect([await hasSlot(), await slots()]).toEqual([true, 1]);

      await pipe.postgres(`ALTER ROLE ${pipe.name} NOLOGIN`);
      expect((await step("delete")).error.errorMessage).toMatch(/not permitted to log in/);
      await pipe.postgres(`ALTER ROLE ${pipe.name} LOGIN`);
      expect([await hasSlot(), await slots()]).toEqual([true, 1]);

      for (let tries = 0; tries < 2; tries++) expect(await step("delete")).toEqual({ result: {} });
      await stage.tick();
      expect([await hasSlot(), await slots()]).toEqual([false, 0]);
      await stage.walhouse("setup");
      expect(await slots()).toBe(1);
    });

    test("keep the deployed settings, whatever file a command under `sst shell` has", async () => {
      const before = await columnsOf(pipe, "customers");
      pipe.configure({ overrides: { customers: { exclude: ["name"] } } });
      for (const command of ["setup", "sync"])
        expect(await stage.walhouseWith({ WALHOUSE_CONFIG: pipe.env.WALHOUSE_CONFIG }, command)).toContain(
          "only a deploy changes them",
        );
      await stage.tick();
      expect([before.includes("name"), await columnsOf(pipe, "customers")]).toEqual([true, before]);
    });

    test("are seen by the CLI under `sst shell`, and leave the slot dropped after its teardown", async () => {
      const { tables } = JSON.parse(await stage.walhouse("status", "--json"));
      expect(tables.map(({ table }) => table).toSorted()).toEqual(["public.customers", "public.orders"]);
      await stage.walhouse("teardown", "--yes");
      await stage.tick();
      expect(await slots()).toBe(0);
    });

    test("let a stage that has no slot be removed without Postgres", async () => {
      await pipe.postgres(`ALTER ROLE ${pipe.name} NOLOGIN`);
      expect(await stage.lambda.invoke("poller", { stage: "life", tf: { action: "delete" } })).toEqual({ result: {} });
    });
  },
);
