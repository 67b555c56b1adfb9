import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { request } from "node:http";
import https from "node:https";
import os from "node:os";
import path from "node:path";
import pg from "pg";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Target } from "../../../packages/clickhouse/target.ts";
import { Source } from "../../../packages/postgres/connection/source.ts";
import { serverFindings } from "../../../packages/postgres/preflight.ts";
import { walhouse } from "../../support/cli.ts";
import { begin, expectSame, migrate } from "../../support/expectations.ts";
import { openPipe, postgres } from "../../support/pipe.ts";
import { startTestStack } from "../../support/stack.ts";

// These tests change the server's own settings, so they have a stack of their own.
const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-server-"));
const file = (name) => path.join(dir, name);
let stack;

function makeCertificate(name, ...more) {
  const subject = ["-subj", `/CN=${name}`, "-keyout", file(`${name}.key`), "-out", file(`${name}.pem`)];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", ...subject, ...more], {
    stdio: "ignore",
  });
}

async function reconfigure(...statements) {
  for (const statement of statements) await postgres(stack.env.WALHOUSE_POSTGRES_URL, statement);
  await stack.postgres.restart("fast");
}

beforeAll(async () => {
  stack = await startTestStack({ dir });
  makeCertificate("ca");
  makeCertificate("other-ca");
  makeCertificate(
    "server",
    "-CA",
    file("ca.pem"),
    "-CAkey",
    file("ca.key"),
    "-addext",
    "subjectAltName=IP:127.0.0.1",
    "-addext",
    "basicConstraints=CA:false",
  );
  await reconfigure(
    `ALTER SYSTEM SET ssl_cert_file = '${file("server.pem")}'`,
    `ALTER SYSTEM SET ssl_key_file = '${file("server.key")}'`,
    "ALTER SYSTEM SET ssl = on",
  );
});

afterAll(async () => {
  await stack.stop();
  fs.rmSync(dir, { recursive: true });
});

async function encrypted(url, ca) {
  const source = new Source(url, ca);
  onTestFinished(() => source.close());
  return (await source.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))[0].ssl;
}

test("TLS to Postgres is accepted with the right CA, and refused with a wrong one or for a wrong name", async () => {
  const url = stack.env.WALHOUSE_POSTGRES_URL;
  const refused = { code: "POSTGRES_TLS" };
  expect(await encrypted(url, file("ca.pem"))).toBe(true);
  expect(await encrypted(`${url}?sslmode=require&channel_binding=require&sslrootcert=${file("ca.pem")}`)).toBe(true);
  await expect(encrypted(url, file("other-ca.pem"))).rejects.toMatchObject(refused);
  await expect(encrypted(`${url}?sslmode=require`)).rejects.toMatchObject(refused);
  await expect(encrypted(url.replace("127.0.0.1", "localhost"), file("ca.pem"))).rejects.toMatchObject(refused);
});

test("sslmode=verify-ca checks the chain to the given CA, and not the name", async () => {
  const url = `${stack.env.WALHOUSE_POSTGRES_URL.replace("127.0.0.1", "localhost")}?sslmode=verify-ca`;
  expect(await encrypted(url, file("ca.pem"))).toBe(true);
  await expect(encrypted(url, file("other-ca.pem"))).rejects.toMatchObject({ code: "POSTGRES_TLS" });
  await expect(encrypted(url)).rejects.toMatchObject({ code: "POSTGRES_TLS" });
});

test("TLS to ClickHouse is accepted with the right CA, and refused with a wrong one", async () => {
  const plain = new URL(stack.env.WALHOUSE_CLICKHOUSE_URL);
  const keys = { key: fs.readFileSync(file("server.key")), cert: fs.readFileSync(file("server.pem")) };
  const front = https.createServer(keys, (incoming, outgoing) =>
    incoming.pipe(
      request(plain.origin + incoming.url, { method: incoming.method }, (reply) =>
        reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
      ),
    ),
  );
  await new Promise((resolve) => front.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => void front.close());
  const ask = (ca) => {
    const target = new Target(`https://127.0.0.1:${front.address().port}/walhouse`, ca);
    return target.query("SELECT 7 AS n").finally(() => target.close());
  };
  expect(await ask(file("ca.pem"))).toEqual([{ n: 7 }]);
  await expect(ask(file("other-ca.pem"))).rejects.toMatchObject({ code: "CLICKHOUSE_TLS" });
  await expect(ask()).rejects.toMatchObject({ code: "CLICKHOUSE_TLS" });
});

test("a pipe runs over TLS, whatever the server's own formats, and outlives connections that went stale", async () => {
  const pipe = await openPipe(stack.env, { tls: { postgresCa: file("ca.pem") } });
  onTestFinished(() => pipe.close());
  for (const setting of [
    "DateStyle = 'German'",
    "TimeZone = 'Asia/Kathmandu'",
    "bytea_output = 'escape'",
    "extra_float_digits = -5",
    "client_encoding = 'LATIN1'",
  ])
    await pipe.postgres(`ALTER DATABASE ${pipe.name} SET ${setting}`);
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, at timestamptz DEFAULT now(), raw bytea DEFAULT '\\x5c00', f float8 DEFAULT pi(), s text DEFAULT chr(8364));
    INSERT INTO t VALUES (1)`,
  );
  await pipe.postgres("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'walhouse'");
  await migrate(pipe, "INSERT INTO t VALUES (2)");
  await expectSame(pipe, "SELECT count(*) FROM t");
  expect(await pipe.differences()).toEqual([]);
});

test("transactions of another database that would block the slot are named, until there is a slot", async () => {
  const url = stack.env.WALHOUSE_POSTGRES_URL;
  await reconfigure("ALTER SYSTEM SET max_prepared_transactions = 2");
  const pipe = await openPipe(stack.env);
  const other = new pg.Client(url);
  onTestFinished(() => other.end().then(() => pipe.close()));
  await other.connect();
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY)");
  await other.query("BEGIN; SELECT pg_current_xact_id()");
  await postgres(url, "BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'forgotten'");
  expect(await walhouse(pipe.env, "check")).toMatchObject({
    code: 1,
    output: expect.stringMatching(`warning .*process ${other.processID} in database walhouse[^]*error .*'forgotten'`),
  });
  expect(await walhouse(pipe.env, "setup")).toMatchObject({ code: 1, output: expect.stringContaining("'forgotten'") });

  await postgres(url, "ROLLBACK PREPARED 'forgotten'");
  await other.query("COMMIT");
  await pipe.setup();
  await other.query("BEGIN; SELECT pg_current_xact_id()");
  expect(await walhouse(pipe.env, "check")).toMatchObject({ code: 0, output: expect.not.stringMatching(/process \d/) });
});

test("a promotion counts as a gap, since the new primary may lack changes that were read", async () => {
  const pipe = await openPipe(stack.env);
  onTestFinished(() => pipe.close());
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  const [[data]] = await pipe.postgres("SHOW data_directory");
  fs.writeFileSync(path.join(data, "standby.signal"), "");
  fs.chmodSync(path.join(data, "standby.signal"), 0o666);
  await stack.postgres.restart("fast");
  await migrate(pipe, "SELECT pg_promote()");
  expect((await pipe.table("public.t")).history.at(-1).refresh).toMatch(/a standby took over/);
});

test("a wrong wal_level gets its fix", async () => {
  await reconfigure("ALTER SYSTEM SET wal_level = replica");
  const { code, output } = await walhouse(stack.env, "setup");
  expect([code, output.trim()]).toEqual([
    1,
    "wal_level is replica, and must be logical. Fix: ALTER SYSTEM SET wal_level = logical; -- then restart Postgres",
  ]);
});

test.each([
  ["rds_replication", /rds.logical_replication/],
  ["neon_superuser", /project's settings/],
  ["supabase_admin", /at Supabase/],
  ["cloudsqlsuperuser", /cloudsql.logical_decoding/],
])("a server with the role %s is offered no ALTER SYSTEM", async (role, walLevelFix) => {
  await reconfigure("ALTER SYSTEM SET wal_level = replica");
  const source = new Source(stack.env.WALHOUSE_POSTGRES_URL);
  onTestFinished(() => source.close());
  const findings = await source.session(async (session) => {
    await session.query(`BEGIN; CREATE ROLE ${role}`);
    return serverFindings(session, "walhouse").finally(() => session.query("ROLLBACK"));
  });
  const fixes = findings.flatMap(({ fix }) => fix ?? []).join("\n");
  expect(fixes).toMatch(walLevelFix);
  expect(fixes).toContain("max_slot_wal_keep_size");
  expect(fixes).not.toContain("ALTER SYSTEM");
});
