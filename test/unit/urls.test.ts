import fs from "node:fs";
import os from "node:os";
import { expect, onTestFinished, test, vi } from "vitest";
import { Target } from "../../packages/clickhouse/target.ts";
import { clientConfig } from "../../packages/postgres/connection/config.ts";

// Nothing here connects.

test.each([
  ["postgresql://app:pw@db.abc.us-east-1.rds.amazonaws.com:5432/shop"],
  ["psql 'postgresql://app:pw@ep-a-1.us-east-2.aws.neon.tech/shop?sslmode=require&channel_binding=require'"],
  [' "postgres://app:pw@aws-0-eu-west-1.pooler.supabase.com:5432/shop"\n'],
  ["jdbc:postgresql://db.example.com/shop?user=app&password=pw&sslrootcert=system"],
])("%s is read, and gets verified TLS", (url) => {
  expect(clientConfig(url)).toMatchObject({
    user: "app",
    password: "pw",
    database: "shop",
    port: 5432,
    ssl: { rejectUnauthorized: true },
  });
});

test("a comma in a password or a parameter is no list of hosts", () => {
  expect(clientConfig("postgres://app:a,b@db.example.com/shop?options=-csearch_path=a,b").password).toBe("a,b");
});

test("sslmode=verify-ca still checks the name under the public CAs", () => {
  const { ssl } = clientConfig("postgres://app@db.example.com/shop?sslmode=verify-ca");
  expect(Object.keys(ssl).toSorted()).toEqual(["ca", "host", "rejectUnauthorized"]);
});

test("on Lambda, the runtime's own list of Amazon's CAs is trusted too", () => {
  const dir = fs.mkdtempSync(`${os.tmpdir()}/walhouse-runtime-`);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    fs.rmSync(dir, { recursive: true });
  });
  vi.stubEnv("LAMBDA_RUNTIME_DIR", dir);
  const trusted = () => clientConfig("postgres://app@db.abc.mx-central-1.rds.amazonaws.com/shop").ssl.ca;
  const [builtIn, newer] = [trusted(), "-----BEGIN CERTIFICATE-----\nbmV3\n-----END CERTIFICATE-----\n"];
  fs.writeFileSync(`${dir}/ca-cert.pem`, newer);
  expect(trusted()).toEqual([...builtIn, newer]);
});

test("only loopback or sslmode=disable goes without TLS", () => {
  expect(clientConfig("postgres://app@127.0.0.1/shop").ssl).toBe(false);
  expect(clientConfig("postgres://app@db.example.com/shop?sslmode=disable").ssl).toBe(false);
  expect(clientConfig("postgres://app@db.example.com/shop?sslmode=prefer").ssl).toMatchObject({
    rejectUnauthorized: true,
  });
});

test.each([
  ["postgresql://app:pw@ep-a-1-pooler.us-east-2.aws.neon.tech/shop", /Neon's pooled address/],
  ["postgresql://app:pw@aws-0-eu-west-1.pooler.supabase.com:6543/postgres", /transaction pooler/],
  ["postgresql://postgres:[YOUR-PASSWORD]@db.abc.supabase.co:5432/postgres", /placeholder/],
  ["postgres://app:12/34@db.example.com/shop", /%2F/],
  ["postgres://app:pw@a.example.com:5432,b.example.com:5432/shop?target_session_attrs=read-write", /one host/],
  ["postgres://a.example.com,b.example.com/shop", /one host/],
  ["postgres://app@a.example.com/shop?host=b.example.com", /parameter "host"/],
  ["postgres://app@a.example.com/shop?port=6432", /parameter "port"/],
  ["postgres://app:1,2/3@db.example.com/shop", /%2F/],
  ["mysql://app:pw@db.example.com/shop", /must start with postgres:/],
])("%s is explained", (url, message) => {
  expect(() => clientConfig(url)).toThrow(message);
});

test.each([
  ["https://default:pw@abc.us-east-1.aws.clickhouse.cloud:8443/shop"],
  ["jdbc:clickhouse://abc.us-east-1.aws.clickhouse.cloud:8443/shop?user=default&password=pw&ssl=true"],
  ["https://abc.us-east-1.aws.clickhouse.cloud:8443?database=shop"],
])("%s is read", async (url) => {
  const target = new Target(url);
  expect(target).toMatchObject({ user: "default", database: "shop" });
  await target.close();
});
