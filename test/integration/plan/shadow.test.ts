import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { newPipe } from "../../support/new-pipe.ts";
import { postgres } from "../../support/pipe.ts";
import { effectsOf, lendShadow } from "../../support/shadow.ts";

async function source(sql = "") {
  const pipe = await newPipe();
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1); ${sql}`);
  return pipe;
}

async function lent() {
  const shadow = await lendShadow();
  onTestFinished(() => shadow[Symbol.asyncDispose]());
  return shadow;
}

/** Its owner is no superuser, as on a managed server. */
async function lentBy(attributes) {
  const shadow = await lent();
  await shadow.query(`CREATE ROLE lender LOGIN PASSWORD 'lender' ${attributes}; ALTER DATABASE lent OWNER TO lender`);
  return { ...shadow, url: Object.assign(new URL(shadow.url), { username: "lender", password: "lender" }).href };
}

const ROLES = "SELECT rolname, rolcanlogin FROM pg_roles ORDER BY 1";

test.for(["temporary", "lent"])("on a %s shadow, no code reaches a file, a program or another server", async (kind) => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  onTestFinished(() => fs.rmSync(dir, { recursive: true }));
  fs.chmodSync(dir, 0o777);
  const pipe = await source();
  const url = pipe.env.WALHOUSE_POSTGRES_URL;
  const { hostname, port, username, password } = new URL(url);
  await pipe.postgres(`CREATE EXTENSION dblink; CREATE EXTENSION postgres_fdw;
    CREATE SERVER home FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '${hostname}', port '${port}', dbname '${pipe.name}');
    CREATE SCHEMA far; CREATE FOREIGN TABLE far.t (id int) SERVER home OPTIONS (schema_name 'public');
    CREATE FUNCTION export() RETURNS void SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN COPY t TO '${dir}/definer'; END $$;
    CREATE FUNCTION wipe() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN dblink_exec('${url}', 'DELETE FROM t'); END $$`);
  const reaching = [
    `DO $$ BEGIN RESET ROLE; RESET SESSION AUTHORIZATION; COPY t TO '${dir}/block'; END $$`,
    "SELECT export()",
    `COPY t TO PROGRAM 'cat > ${dir}/program'`,
    "SELECT wipe()",
    `CREATE USER MAPPING FOR CURRENT_USER SERVER home OPTIONS (user '${username}', password '${password}'); DELETE FROM far.t`,
  ];
  const shadowUrl = kind === "lent" ? (await lent()).url : undefined;
  const plan = await pipe.api.plan([...reaching, "ALTER TABLE t ADD note text"].join(";\n"), { shadowUrl });
  expect([fs.readdirSync(dir), await pipe.postgres("TABLE t")]).toEqual([[], [["1", "1"]]]);
  expect([effectsOf(plan), plan.complete]).toEqual([["public.t alter"], false]);
  expect(plan.warnings).toEqual(reaching.map((_, at) => expect.stringContaining(`:${at + 1} fails on the shadow`)));
});

test.for(["SUPERUSER", "CREATEROLE"])("a server lent by a role with %s is left as it was", async (attributes) => {
  const pipe = await source(
    "CREATE FUNCTION retire(r text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('ALTER ROLE %I NOLOGIN', r); END $$",
  );
  const shadow = await lentBy(attributes);
  await shadow.query("CREATE ROLE app LOGIN");
  const roles = await shadow.query(ROLES);
  const sql = `SELECT retire('app'); ALTER DATABASE lent SET work_mem = '1MB'; DO $$ BEGIN CREATE ROLE made; END $$;
    CREATE EXTENSION hstore; CREATE SCHEMA s; CREATE TYPE pair AS (a int); CREATE STATISTICS both_columns ON id, n FROM t;
    CREATE FUNCTION f() RETURNS int RETURN 1; ALTER TABLE t OWNER TO app, ADD h hstore`;
  for (const _ of ["once", "again"]) {
    const plan = await pipe.api.plan(sql, { shadowUrl: shadow.url });
    expect([effectsOf(plan), plan.warnings.length]).toEqual([["public.t alter"], 3]);
  }
  expect([await shadow.query(ROLES), await shadow.query("TABLE pg_db_role_setting")]).toEqual([roles, []]);
});

test.for(["temporary", "lent"])("on a %s shadow, what takes an administrator is still planned", async (kind) => {
  const pipe = await source();
  const owner = `${pipe.name}_owner`;
  await pipe.postgres(`CREATE ROLE ${owner}; CREATE POLICY own ON t TO ${owner} USING (true);
    CREATE PUBLICATION ${pipe.name} FOR ALL TABLES WITH (publish_via_partition_root)`);
  const options = { shadowUrl: kind === "lent" ? (await lent()).url : undefined };
  const plan = await pipe.api.plan(
    `BEGIN; CREATE SCHEMA geo AUTHORIZATION ${owner}; CREATE EXTENSION earthdistance SCHEMA geo CASCADE;
     CREATE EXTENSION moddatetime; CREATE EXTENSION pgcrypto; COMMENT ON EXTENSION moddatetime IS 'stamps';
     CREATE ROLE "New Reader"; GRANT SELECT ON t TO "New Reader"; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO "New Reader";
     CREATE POLICY reads ON t TO ${owner}, "New Reader" USING (true); DROP POLICY own ON t;
     ALTER TABLE t OWNER TO ${owner}, ADD place geo.earth, ADD stamp timestamptz; SELECT gen_salt('md5');
     CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION moddatetime(stamp); COMMIT`,
    options,
  );
  expect(plan).toMatchObject({ complete: true, warnings: [], tables: [{ newColumns: { length: 2 } }] });
  expect(effectsOf(await pipe.api.plan("ALTER TABLE t OWNER TO misspelled", options))).toEqual(["refused"]);
  expect(effectsOf(await pipe.api.plan("DROP SCHEMA public CASCADE", options))).toEqual(["public.t stop"]);
});

test("a shadow on the source's cluster, or that is not empty, or whose role can make no other, is refused", async () => {
  const pipe = await source();
  const planOn = (shadowUrl) => pipe.api.plan("DROP TABLE t", { shadowUrl });
  const respelled = pipe.env.WALHOUSE_POSTGRES_URL.replace("127.0.0.1", "localhost");
  await pipe.postgres(`CREATE DATABASE ${pipe.name}_beside`);
  const beside = Object.assign(new URL(respelled), { pathname: `/${pipe.name}_beside` }).href;
  for (const url of [respelled, beside]) await expect(planOn(url)).rejects.toThrow(/source's own cluster/);
  await pipe.postgres(`DROP DATABASE ${pipe.name}_beside WITH (FORCE)`);

  const shadow = await lentBy("");
  await expect(planOn(shadow.url)).rejects.toThrow(/CREATEROLE/);
  await postgres(shadow.url, "CREATE TABLE mine (n int)");
  await expect(planOn(shadow.url)).rejects.toThrow(/not empty: it has the table public.mine/);
  expect([await shadow.query("TABLE mine"), await pipe.postgres("TABLE t")]).toEqual([[], [["1", "1"]]]);
});
