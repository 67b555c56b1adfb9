import fs from "node:fs";
import path from "node:path";
import { rootCertificates } from "node:tls";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { linkedIn, linkedToFunction, settingsIn } from "./support/links.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { openProject, SECRETS } from "./support/project.ts";
import { grantsTo } from "./support/stack.ts";

const PIPES = ["Analytics", "SalesEu"];
const URLS = 'postgresUrl: "postgres://app:plain-secret@db/shop", clickhouseUrl: "https://app:plain-secret@ch/shop"';
const HASH_KEY = "plain-secret".repeat(3);

const TWO_PIPES = `
  const vpc = new sst.aws.Vpc("Network");
  const later = (value) => vpc.id.apply(() => value);
  new Walhouse("Analytics", {
    postgresUrl: new sst.Secret("PostgresUrl"),
    clickhouseUrl: new sst.Secret("ClickhouseUrl").value,
    tables: ["public.*", later("audit.log")],
    syncInterval: later(300),
    tls: { postgresCa: "certs/pg.pem", clickhouseCa: later(${JSON.stringify(rootCertificates[1])}) },
    vpc,
  });
  new Walhouse("SalesEu", {
    ${URLS},
    hashKey: "${HASH_KEY}",
    overrides: { "*.*": { hash: ["email"] } },
    vpc: { subnets: later(["subnet-a"]), securityGroups: [later("sg-a")] },
    aws: { alarmEmail: later("ops@example.com"), memoryMb: later(4096) },
  });
  new sst.aws.Queue("Changes");`;

describe.skipIf(cannotGoOffline("the component's tests"))("the Walhouse component, in an app of the user's", () => {
  let project, stack;
  function evaluate(body, how) {
    const config = `app-${crypto.randomUUID()}.ts`;
    const text = `export default $config({
      app: () => ({ name: "shop", home: "aws", removal: "retain" }),
      async run() { const { Walhouse } = await import("./packages/hosts/sst/walhouse.ts"); ${body} },
    });`;
    fs.writeFileSync(path.join(project.root, config), text);
    return project.evaluate({ stage: "live", config, ...how });
  }
  beforeAll(async () => {
    project = await openProject();
    fs.mkdirSync(path.join(project.root, "certs"));
    fs.writeFileSync(path.join(project.root, "certs/pg.pem"), rootCertificates[0]);
    stack = await evaluate(TWO_PIPES);
  });
  afterAll(() => project?.close());

  const shipped = (pipe) => {
    const { lambda, build } = stack.functionsOf(pipe).poller;
    return settingsIn(lambda.environment.variables, build.folder);
  };

  test("gives two pipes their own slots, owner marks, alarms, topics and dashboards", () => {
    expect(PIPES.map((pipe) => shipped(pipe).name)).toEqual(["analytics", "sales_eu"]);
    const services = PIPES.map((pipe) => linkedToFunction(stack.functionsOf(pipe).copy).service);
    expect(services).toEqual(["shop-live-Analytics", "shop-live-SalesEu"]);
    const names = ["cloudwatch/metricAlarm", "sns/topic", "cloudwatch/dashboard"]
      .flatMap(stack.all)
      .map((resource) => resource.name ?? resource.dashboardName);
    expect(new Set(names).size).toBe(names.length);
    expect(new Set(stack.resources.map(({ urn }) => urn)).size).toBe(stack.resources.length);
    const lag = stack.one("cloudwatch/metricAlarm", ({ name }) => name === "shop-live-SalesEu-lag");
    expect(lag.dimensions).toEqual({ service: services[1] });
    expect(lag.alarmDescription).toContain("WALHOUSE_PIPE=SalesEu npx sst shell --stage live");
  });

  test("gives the functions of one pipe the memory that it asks for", () => {
    const memory = (pipe) =>
      ["poller", "batch-sync", "copy"].map((name) => stack.functionsOf(pipe)[name].lambda.memorySize);
    expect(PIPES.map(memory)).toEqual([
      [1024, 2048, 2048],
      [4096, 4096, 4096],
    ]);
  });

  test("lets a pipe's functions reach only that pipe's resources", () => {
    for (const pipe of PIPES)
      for (const { resource } of Object.values(stack.functionsOf(pipe)).flatMap((each) => grantsTo(stack, each)))
        expect(resource.toLowerCase()).toContain(`${pipe.toLowerCase()}pipe`);
  });

  test("leaves the app's own queue alone, claims nothing, and adds one name for each pipe", () => {
    expect(stack.one("sqs/queue", ({ id }) => id === "ChangesQueue").retained).toBe(false);
    expect(stack.queueOf("Changes", "Analytics").retained).toBe(true);
    const claimed = stack.resources.flatMap(({ formerUrns }) => formerUrns);
    expect(claimed.filter((urn) => !urn.startsWith("walhouse:index:Walhouse$"))).toEqual([]);
    const links = Object.keys(stack.shellEnv).map((name) => name.replace("SST_RESOURCE_", ""));
    expect(links.sort()).toEqual(["Analytics", "Changes", "ClickhouseUrl", "Network", "PostgresUrl", "SalesEu"]);
  });

  test("takes settings, CAs and a VPC from the outputs of other resources", () => {
    const { tls, ...settings } = shipped("Analytics");
    expect(settings).toMatchObject({ tables: ["public.*", "audit.log"], syncInterval: 300 });
    const cas = [tls.postgresCa, tls.clickhouseCa].map((file) => fs.readFileSync(file, "utf8"));
    expect(cas).toEqual(rootCertificates.slice(0, 2));
    expect(stack.one("cloudwatch/metricAlarm", ({ name }) => name.endsWith("Analytics-lag")).threshold).toBe(1200);
    expect(PIPES.map((pipe) => stack.functionsOf(pipe).poller.lambda.vpcConfig)).toEqual([
      { subnetIds: ["NetworkPrivateSubnet1", "NetworkPrivateSubnet2"], securityGroupIds: ["NetworkSecurityGroup"] },
      { subnetIds: ["subnet-a"], securityGroupIds: ["sg-a"] },
    ]);
    expect(stack.one("sns/topicSubscription").endpoint).toBe("ops@example.com");
  });

  test("keeps URLs and the hash key secret, even those given as plain text", () => {
    const keysOf = (pipe) =>
      ["poller", "batch-sync", "copy"].map((name) => linkedToFunction(stack.functionsOf(pipe)[name]).hashKey);
    expect(PIPES.map(keysOf)).toEqual([Array(3).fill(undefined), Array(3).fill(HASH_KEY)]);
    expect(linkedIn({ ...stack.shellEnv, WALHOUSE_PIPE: "SalesEu" }).hashKey).toBe(HASH_KEY);
    expect(linkedToFunction(stack.functionsOf("SalesEu").poller).postgresUrl).toContain("plain-secret");
    const visible = [stack.output, ...stack.resources.map(({ inTheClear }) => inTheClear)];
    expect(visible.filter((text) => /(plain|pg|ch)-secret/.test(text))).toEqual([]);
  });

  test("gives the CLI under `sst shell` the chosen pipe and its settings, in any folder of the app", () => {
    const env = { ...stack.shellEnv, WALHOUSE_PIPE: "Analytics" };
    expect(linkedIn(env)).toMatchObject({
      postgresUrl: SECRETS.PostgresUrl,
      queueUrl: stack.queueOf("Changes", "Analytics").url,
    });
    expect(settingsIn(env, path.join(project.root, "packages"))).toEqual({
      ...shipped("Analytics"),
      tls: { postgresCa: path.join(project.root, "certs/pg.pem"), clickhouseCa: rootCertificates[1] },
    });
  });

  test("runs under `sst dev` when told to", async () => {
    const dev = await evaluate(`new Walhouse("A", { ${URLS}, enabled: true })`, { dev: true });
    expect(dev.all("scheduler/schedule").map(({ state }) => state)).toEqual(["ENABLED", "ENABLED", "ENABLED"]);
    expect(dev.one("lambda/eventSourceMapping").enabled).toBe(true);
  });

  test.each([
    [`"A", { ${URLS}, tabels: $output([]) }`, 'Walhouse "A": "tabels" is not a setting'],
    ['"A", { postgresUrl: "postgres://db" }', '"clickhouseUrl" must be a URL'],
    [`"A", { ${URLS}, aws: { vpc: { subnets: [], securityGroups: ["sg-a"] } } }`, "at least one subnet"],
    [`"A", { ${URLS}, vpc: { subnets: ["subnet-a"], securityGroups: [] } }`, "one security group"],
    [`"A", { ${URLS}, overrides: { t: { hash: ["email"] } } }`, '"hashKey" must be given'],
    [`"A", { ${URLS}, hashKey: "short" }`, "at least 32 characters"],
    [`"my pipe", { ${URLS} }`, "letters and digits"],
  ])("stops the deploy at a bad argument: %#", async (args, message) => {
    await expect(evaluate(`new Walhouse(${args})`)).rejects.toThrow(message);
  });
});
