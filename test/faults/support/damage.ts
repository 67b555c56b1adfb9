// Damages ClickHouse at random while writes and migrations go on. With no command given, it must end equal.
import assert from "node:assert/strict";
import { AUDITING, mutate, scheduledUntil } from "../../support/audit.ts";
import { batch } from "../../support/keyless.ts";
import { onEmbeddedStore, openPipe } from "../../support/pipe.ts";
import { Random } from "../../support/random.ts";
import { expectEqual } from "./compare.ts";

const COLUMNS = "(id int NOT NULL, code text NOT NULL, n int NOT NULL, v text";
const TABLES = {
  plain: `${COLUMNS}, PRIMARY KEY (id))`,
  named: `${COLUMNS}, PRIMARY KEY (code))`,
  paired: `${COLUMNS}, PRIMARY KEY (id, code))`,
  sorted: `${COLUMNS}, PRIMARY KEY (id))`,
  parted: `${COLUMNS}, PRIMARY KEY (id)) PARTITION BY RANGE (id);
    CREATE TABLE old PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (0); CREATE TABLE new PARTITION OF parted FOR VALUES FROM (0) TO (MAXVALUE)`,
  appended: `${COLUMNS})`,
  unlogged: `${COLUMNS})`,
};
const NAMES = Object.keys(TABLES);
const SETTINGS = { ...AUDITING[0], tables: ["public.*", "unlogged"], overrides: { sorted: { orderBy: ["n"] } } };

const rows = (table, first, last) =>
  `INSERT INTO ${table} SELECT g, md5(g::text), g % 10, 'v' || g FROM generate_series(${first}, ${last}) g`;

/** Each spares the retained rows, whose ids are negative, since nothing could mend those. */
const DAMAGE = {
  cells: (pipe, table, some) => mutate(pipe, table, `UPDATE v = 'damaged' WHERE ${some}`),
  lost: (pipe, table, some) => mutate(pipe, table, `DELETE WHERE ${some}`),
  extra: (pipe, table, some) =>
    pipe.clickhouse(
      `INSERT INTO ${table}__versions SELECT * REPLACE (id + 100000 AS id, code || '+' AS code) FROM (SELECT * FROM ${table} WHERE ${some})`,
    ),
  elsewhere: (pipe, table, some) =>
    pipe.clickhouse(
      `INSERT INTO ${table}__versions SELECT * REPLACE (n + 1 AS n) FROM ${table}__versions FINAL WHERE ${some}`,
    ),
  async part(pipe, table) {
    const [[part] = []] = await pipe.clickhouse(
      `SELECT _part FROM ${table}__versions GROUP BY _part HAVING min(id) > 0 ORDER BY _part DESC LIMIT 1`,
    );
    // A merge may have taken it meanwhile.
    if (part) await pipe.clickhouse(`ALTER TABLE ${table}__versions DROP PART '${part}'`).catch(() => {});
  },
  async backup(pipe, table, _, meanwhile) {
    await pipe.clickhouse(`CREATE OR REPLACE TABLE backup AS ${table}__versions`);
    await pipe.clickhouse(`INSERT INTO backup SELECT * FROM ${table}__versions`);
    await meanwhile();
    // It does not fit a table that has been altered since.
    await pipe.clickhouse(`ALTER TABLE ${table}__versions REPLACE PARTITION tuple() FROM backup`).catch(() => {});
  },
};

async function play(pipe, random, told) {
  for (const [table, rest] of Object.entries(TABLES))
    await pipe.postgres(
      `CREATE ${table === "unlogged" ? "UNLOGGED" : ""} TABLE ${table} ${rest}; ${rows(table, 1, 1500)}`,
    );
  await pipe.postgres(rows("parted", -20, -1));
  await pipe.setup();
  await pipe.postgres("DROP TABLE old");
  await pipe.sync();
  const retained = () => pipe.clickhouse("SELECT id, code, n, v, _version FROM parted WHERE id < 0 ORDER BY id");
  const kept = await retained();

  let [next, added] = [2000, 0];
  async function write(table = random.pick(NAMES)) {
    const hasKey = TABLES[table].includes("KEY");
    const id = random.int(1, 1500);
    await pipe.postgres(`${rows(table, next, (next += 5) - 1)};
      ${hasKey ? `UPDATE ${table} SET n = n + 1 WHERE id % 50 = ${id % 50}; DELETE FROM ${table} WHERE id = ${id}` : ""}`);
  }
  for (let step = 0; step < 10; step++) {
    const [table, kind] = [random.pick(NAMES), random.pick(Object.keys(DAMAGE))];
    told.push(`${kind} in ${table}`);
    await write();
    await batch(pipe);
    await DAMAGE[kind](pipe, table, `id > 0 AND id % ${random.pick([3, 100, 700])} = 1`, () =>
      write(table).then(() => batch(pipe)),
    );
    if (!random.chance(0.3)) continue;
    const migration = `ALTER TABLE ${random.pick(NAMES.filter((name) => name !== "parted"))} ${random.pick([`ADD c${added++} int DEFAULT 7`, "ALTER v TYPE varchar(99)"])}`;
    told.push(migration);
    await pipe.postgres(migration);
  }

  const extra = { parted: kept.map((row) => row.slice(0, 4)) };
  // The writes keep the audit awake. They are inserts, which mend nothing.
  await scheduledUntil(
    pipe,
    () => expectEqual(pipe, "", extra),
    () => pipe.postgres(rows("plain", next, next++)),
  );
  assert.deepEqual([kept.length, await retained()], [20, kept]);
  assert.ok(pipe.metrics.RepairedRows > 0, "No row was repaired");
}

export async function runDamage(stackEnv, seed) {
  const pipe = await openPipe(seed % 4 === 0 ? stackEnv : onEmbeddedStore(stackEnv), SETTINGS, AUDITING[1]);
  pipe.isDamaged = true;
  const told = [];
  try {
    await play(pipe, new Random(seed), told);
  } catch (error) {
    const logs = pipe.logs.map(({ table, message }) => ["-- log:", table, message].join(" "));
    throw new Error([`Seed ${seed} failed: ${error.message}`, ...told, ...logs].join("\n"), { cause: error });
  } finally {
    await pipe.close();
  }
}
