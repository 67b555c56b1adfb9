import { expect, test, vi } from "vitest";
import { WalhouseError } from "../../packages/common/errors.ts";
import { Lease } from "../../packages/state/document.ts";
import { columnsOf, lines, migrate } from "../support/expectations.ts";
import { ROWS, saas, tenant } from "../support/tenants.ts";
import { invoke, pollOnce } from "./support/fixtures.ts";
import { interceptCalls } from "./support/outside-calls.ts";

const WAYS = [
  ["in one run", false],
  ["with a crash after each statement", true],
];

/** Returns a function that runs a migration, and gives each answer that the query had after any statement of it. */
function watch(pipe, crashes) {
  let watched;
  interceptCalls(async ({ service, text }, proceed) => {
    const result = await proceed();
    if (!watched || service !== "clickhouse" || /^\s*SELECT/.test(text)) return result;
    watched.seen.add(await lines(pipe, watched.query).then(String, (error) => `${text}: ${error.message}`));
    const statement = text.replaceAll(/[0-9a-f-]{12,}/g, "#");
    if (!crashes || text.startsWith("INSERT") || watched.crashed.has(statement)) return result;
    watched.crashed.add(statement);
    throw new WalhouseError("CLICKHOUSE_UNAVAILABLE", "injected");
  });
  return async (query, ...statements) => {
    const seen = new Set();
    for (const statement of statements) await pipe.postgres(statement);
    watched = { query, seen, crashed: new Set() };
    await pipe.sync({ patienceMs: 120_000 });
    watched = undefined;
    return [...seen];
  };
}

test.each(WAYS)(
  "tenants come, go, are renamed and rebuilt, and a reader gets the answer of before or after at every step, %s",
  async (_, crashes) => {
    const pipe = await saas();
    const answers = watch(pipe, crashes);
    expect(await answers(ROWS, tenant("c", 3))).toEqual([
      "t_a | 1 | 1,t_b | 1 | 2",
      "t_a | 1 | 1,t_b | 1 | 2,t_c | 1 | 3",
    ]);
    const total = "SELECT count(), sum(seats) FROM projects";
    expect(await answers(total, "ALTER SCHEMA t_c RENAME TO t_d")).toEqual(["3 | 6"]);
    const swap = "ALTER SCHEMA t_a RENAME TO x; ALTER SCHEMA t_b RENAME TO t_a; ALTER SCHEMA x RENAME TO t_b";
    expect(await answers(total, swap)).toEqual(["3 | 6"]);
    expect(await answers(total, "ALTER TABLE t_a.projects ALTER id TYPE int8")).toEqual(["3 | 6"]);
    expect(await answers(total, `DROP SCHEMA t_d CASCADE; ${tenant("d", 4)}`)).toEqual(["3 | 6", "3 | 7"]);
    expect(await lines(pipe, ROWS)).toEqual(["t_a | 1 | 2", "t_b | 1 | 1", "t_d | 1 | 4"]);

    // The rows of a dropped tenant stay in its own table, and must not pass for those of a later one.
    await migrate(pipe, "DROP SCHEMA t_d CASCADE");
    expect(await answers(total, tenant("d", 10))).toEqual(["2 | 3", "3 | 13"]);
    await migrate(pipe, "DROP SCHEMA t_a, t_b, t_d CASCADE");
    expect(await lines(pipe, ROWS)).toEqual([]);
  },
);

test.each(WAYS)(
  "a tenant that is migrated ahead never reads as zero, as a wrapped number or as an error, %s",
  async (_, crashes) => {
    const pipe = await saas();
    const answers = watch(pipe, crashes);
    const seats = "SELECT seats FROM projects ORDER BY _schema";
    const swap = ["seats TO x", "owner TO seats", "x TO owner"].map(
      (names) => `ALTER TABLE t_b.projects RENAME ${names}`,
    );
    expect(await answers(seats, ...swap)).toEqual(["1,2", "1,7"]);
    const widen = "ALTER TABLE t_b.projects ALTER seats TYPE int8; UPDATE t_b.projects SET seats = 5000000000";
    expect(await answers(seats, widen)).toEqual(["1,7", "1,5000000000"]);
    expect(await answers(seats, "ALTER TABLE t_b.projects RENAME seats TO places")).toEqual(["1,5000000000", "1,NULL"]);
    await migrate(pipe, "ALTER TABLE t_a.projects RENAME seats TO places");
    expect(await columnsOf(pipe, "projects")).toEqual(["id", "places", "owner"]);

    const owners = "SELECT owner FROM projects ORDER BY _schema";
    expect(await answers(owners, "ALTER TABLE t_b.projects ALTER owner TYPE text USING 'ada'")).toEqual([
      "7,2",
      "7,ada",
    ]);
    expect((await pipe.table("t_b.projects")).notes.join()).toContain("column owner is shown as text");
    expect((await pipe.table("t_a.projects")).notes).toEqual([]);

    await migrate(pipe, "ALTER TABLE t_a.projects ADD due date DEFAULT '2020-01-01'");
    const due = "SELECT toYear(due) FROM projects WHERE _schema = 't_a'";
    expect(await answers(due, "UPDATE t_a.projects SET due = '9999-12-31'")).toEqual(["2020", "9999"]);
    const plan = await lines(pipe, "EXPLAIN SELECT id FROM projects WHERE _schema = 't_b'");
    expect(plan.join().match(/(?<=ReadFromMergeTree \(\w+\.)\w+/g)).toEqual(["t_b_projects__versions"]);
  },
);

test("a new tenant joins the union, and no other's state or definition is read", async () => {
  const pipe = await saas(["a", "b", "c"].map((name) => tenant(name)).join(""));
  await pipe.postgres(tenant("new"));
  const [loaded, listed] = [new Set(), new Set()];
  const load = Reflect.get(Lease.prototype, "load");
  using _spy = vi.spyOn(Lease.prototype, "load").mockImplementation(async function (oids) {
    const result = await load.call(this, oids);
    for (const { source } of result.entries.values()) if (source) loaded.add(source.schema);
    return result;
  });
  interceptCalls(async ({ text }, proceed) => {
    const result = await proceed();
    if (text.includes("create_table_query")) for (const { name } of result) listed.add(/^t_([a-z]+)/.exec(name)?.[1]);
    return result;
  });
  await expect
    .poll(
      async () => {
        await pollOnce(pipe);
        await invoke(pipe, "batch-sync");
        await invoke(pipe, "copy", { trigger: "request" });
        return lines(pipe, "SELECT _schema FROM projects WHERE _schema = 't_new'");
      },
      { timeout: 60_000 },
    )
    .toEqual(["t_new"]);
  expect([[...loaded], [...listed].filter(Boolean)]).toEqual([["t_new"], ["new"]]);
});
