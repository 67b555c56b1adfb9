import { expect, test } from "vitest";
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
