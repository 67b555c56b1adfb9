import fs from "node:fs";
import path from "node:path";
import { rootCertificates } from "node:tls";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { loadSettings, readCa } from "../../packages/settings/file.ts";
import { FUNCTIONS } from "./support/bundle.ts";
import { linkedIn, linkedToFunction, linksBySst } from "./support/links.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { openProject, SECRETS } from "./support/project.ts";

const SETTINGS = {
  tables: ["sales.*"],
  overrides: { "sales.people": { exclude: ["ssn"] } },
  tls: { postgresCa: "pg.crt", clickhouseCa: "ch.crt" },
  aws: { alarmEmail: "ops@example.com", vpc: { subnets: ["subnet-a", "subnet-b"], securityGroups: ["sg-a"] } },
};
const FILES = { "walhouse.json": SETTINGS, "pg.crt": rootCertificates[0], "ch.crt": rootCertificates[1] };

describe.skipIf(cannotGoOffline("the production stage's tests"))("the production stage, with every option", () => {
  let project, stack;
  beforeAll(async () => {
    project = await openProject();
    stack = await project.evaluate({ stage: "production", files: FILES });
  });
  afterAll(() => project?.close());

  test("keeps its data on removal, and the bucket stays private and expiring", () => {
    const kept = stack.resources
      .filter(({ type, retained }) => retained && type.startsWith("aws:"))
      .map(({ type }) => type.split(":").at(-1));
    expect(kept.sort()).toEqual([
      "Bucket",
      "BucketLifecycleConfiguration",
      "BucketPolicy",
      "BucketPublicAccessBlock",
      "BucketServerSideEncryptionConfiguration",
      "Queue",
      "Table",
    ]);
  });

  test("puts the functions that reach a database into the VPC", () => {
    for (const name of ["poller", "batch-sync", "copy"]) {
      const { lambda, role } = stack.functions[name];
      expect(lambda.vpcConfig).toEqual({ subnetIds: ["subnet-a", "subnet-b"], securityGroupIds: ["sg-a"] });
      expect(role.managedPolicyArns).toContainEqual(expect.stringContaining("AWSLambdaVPCAccessExecutionRole"));
    }
    expect(stack.functions["convert-default"].lambda.vpcConfig).toBeUndefined();
  });

  test("subscribes the address to the alarms", () => {
    const subscription = { topic: stack.one("sns/topic").arn, protocol: "email", endpoint: "ops@example.com" };
    expect(stack.one("sns/topicSubscription")).toMatchObject(subscription);
  });

  test("shows no secret in any AWS resource, in any file of a bundle, or in its output", () => {
    const files = Object.values(stack.functions).flatMap(({ build: { folder } }) =>
      fs.readdirSync(folder).map((file) => fs.readFileSync(path.join(folder, file), "latin1")),
    );
    const visible = [JSON.stringify(stack.resources.filter(({ type }) => type.startsWith("aws:"))), stack.output];
    const passwords = Object.values(SECRETS).map((url) => new URL(url).password);
    expect(passwords.filter((password) => [...visible, ...files].some((text) => text.includes(password)))).toEqual([]);
  });

  test("gives each function only the secrets that it needs", () => {
    const secrets = FUNCTIONS.map((name) => [name, linkedToFunction(stack.functions[name])]).map(([name, seen]) => [
      name,
      [seen.postgresUrl, seen.clickhouseUrl],
    ]);
    expect(Object.fromEntries(secrets)).toEqual({
      poller: [SECRETS.PostgresUrl, undefined],
      "batch-sync": [SECRETS.PostgresUrl, SECRETS.ClickhouseUrl],
      copy: [SECRETS.PostgresUrl, SECRETS.ClickhouseUrl],
      "convert-default": [undefined, undefined],
    });
  });

  test("has links that walhouse reads just as SST's SDK does", () => {
    const { poller } = stack.functions;
    expect(linkedToFunction(poller)).toEqual(linksBySst(poller).WalhousePipePollerLink);
  });

  test("gives the CLI under `sst shell` every value", () => {
    expect(linkedIn(stack.shellEnv)).toEqual({
      settings: expect.stringContaining(JSON.stringify(SETTINGS.tables)),
      walhouse: "Walhouse",
      tickQueueUrl: stack.queueOf("Ticks").url,
      postgresUrl: SECRETS.PostgresUrl,
      clickhouseUrl: SECRETS.ClickhouseUrl,
      queueUrl: stack.queueOf("Changes").url,
      stateTable: stack.one("dynamodb/table").name,
      bucket: stack.one("s3/bucket").bucket,
      service: "walhouse-production",
      ...Object.fromEntries(FUNCTIONS.map((name) => [name, stack.functions[name].lambda.name])),
    });
  });

  test("ships the settings and the CAs with each function that reads them", () => {
    for (const name of ["poller", "batch-sync", "copy"]) {
      const { lambda, build } = stack.functions[name];
      const shipped = loadSettings(path.join(build.folder, lambda.environment.variables.WALHOUSE_CONFIG));
      expect(shipped).toMatchObject({ tables: SETTINGS.tables, overrides: SETTINGS.overrides });
      const cas = [shipped.tls.postgresCa, shipped.tls.clickhouseCa];
      expect(cas.map((ca) => path.dirname(ca))).toEqual([build.folder, build.folder]);
      expect(cas.map(readCa)).toEqual([FILES["pg.crt"], FILES["ch.crt"]]);
      // A zip lists its file names as plain text.
      expect(fs.readFileSync(build.zip, "latin1")).toMatch(/clickhouse-ca\.pem.*postgres-ca\.pem.*walhouse\.json/s);
    }
  });

  test("refuses to deploy with a mistyped setting", async () => {
    const files = { "walhouse.json": { tabels: [] } };
    await expect(project.evaluate({ stage: "production", files })).rejects.toThrow('"tabels" is not a setting');
  });

  test("refuses to deploy without a secret", async () => {
    const secrets = { PostgresUrl: SECRETS.PostgresUrl };
    await expect(project.evaluate({ stage: "production", files: FILES, secrets })).rejects.toThrow(
      "sst secret set ClickhouseUrl",
    );
  });
});
