// Plans the differential test's random migrations, runs them, and compares.
import assert from "node:assert/strict";
import { onEmbeddedStore, openPipe } from "../../support/pipe.ts";
import { Random } from "../../support/random.ts";
import { lendShadow } from "../../support/shadow.ts";
import { FUNCTIONS, SETUP } from "../differential/column-types.ts";
import { Database } from "../differential/database.ts";
import { Additions, randomSettings } from "../differential/design.ts";
import { DISRUPTIVE, HARMLESS, KEEPING_ROWS, scene } from "../differential/migrations.ts";
import { COLUMN_NAMES, createTable, ODD_NAMES, TABLE_NAMES } from "../differential/tables.ts";
import { insert } from "../differential/writes.ts";

const MIGRATIONS = Object.values({ ...HARMLESS, ...DISRUPTIVE, ...KEEPING_ROWS });

/** A value that does not convert, or a constraint that existing rows break. The shadow has no rows to show either. */
const DEPENDS_ON_ROWS = /^2[23]/;

export const newTally = () => ({
  migrations: 0,
  copies: 0,
  copiesThatDidNotCome: 0,
  pauses: 0,
  pausesThatDidNotCome: 0,
  stops: 0,
  refusals: 0,
  refusedForTheirRows: 0,
});

async function randomMigration(database, random) {
  const tables = await database.tables();
  for (;;) {
    const sql = random.pick(MIGRATIONS)(scene(tables, random, [...COLUMN_NAMES, ...ODD_NAMES]));
    if (sql) return sql;
  }
}

/** Something in ClickHouse that a later migration may run into. */
async function addObstacle(pipe, { name, columns }, random) {
  const column = columns.find(({ key, name, type }) => !key && name !== "place" && type !== "secret");
  if (!column || random.chance(0.5)) return;
  await pipe.clickhouse(
    random.chance(0.5)
      ? `CREATE MATERIALIZED VIEW reader ENGINE = Null AS SELECT toString(${column.name}) AS value FROM ${name}__versions`
      : `ALTER TABLE ${name} ADD COLUMN echo String MATERIALIZED ifNull(toString(${column.name}), '')`,
  );
}

/** By effect, the tables to which it has come since the log was cleared. */
async function whatHappened(pipe, leftOutBefore) {
  await pipe.api.sync({ patienceMs: 0 });
  const { tables, leftOut } = await pipe.status();
  const logged = (pattern) =>
    new Set(pipe.logs.flatMap(({ table, message }) => (pattern.test(message) ? [table] : [])));
  const pause = new Set(tables.flatMap(({ table, state }) => (state === "paused" ? [table] : [])));
  const waiting = tables.flatMap(({ table, state }) => (state === "needs-refresh" ? [table] : []));
  const copy = new Set([...logged(/^(Copying|Reloading|Copied)/), ...waiting]).difference(pause);
  return {
    copy,
    pause,
    stop: logged(
      leftOut.length > leftOutBefore.length ? /^(No longer replicated|Left out)/ : /^No longer replicated/,
    ).difference(copy),
    isStuck: pause.size + waiting.length > 0,
  };
}

/** Returns whether the pipe is fit for another. */
async function planAndRun(pipe, sql, shadowUrl, tally) {
  const plan = await pipe.api.plan(sql, { shadowUrl });
  const failure = await pipe.postgres(sql).then(
    () => undefined,
    (error) => error,
  );
  tally.migrations++;
  if (failure && !plan.refusal && DEPENDS_ON_ROWS.test(failure.code)) return Boolean(++tally.refusedForTheirRows);
  assert.equal(
    plan.refusal !== null,
    failure !== undefined,
    `Refusals differ: ${plan.refusal} and ${failure?.message}`,
  );
  if (failure) return Boolean(++tally.refusals);

  pipe.logs.length = 0;
  const { leftOut } = await pipe.status();
  const happened = await whatHappened(pipe, leftOut);
  const announced = (effect) => new Set(plan.tables.flatMap((table) => (table.effect === effect ? [table.table] : [])));
  const details = `\n${JSON.stringify({ plan, logs: pipe.logs }, null, 1)}`;
  assert.deepEqual(
    happened.copy.difference(announced("copy")).difference(announced("pause")),
    new Set(),
    `A copy came unannounced${details}`,
  );
  assert.deepEqual(happened.pause.difference(announced("pause")), new Set(), `A pause came unannounced${details}`);
  assert.deepEqual(
    happened.stop.difference(announced("stop")).difference(announced("pause")),
    new Set(),
    `A stop came unannounced${details}`,
  );
  tally.copies += announced("copy").size;
  tally.copiesThatDidNotCome += announced("copy").difference(happened.copy).size;
  tally.pauses += announced("pause").size;
  tally.pausesThatDidNotCome += announced("pause").difference(happened.pause).size;
  tally.stops += happened.stop.size;
  return !happened.isStuck && announced("pause").size === 0;
}

/** Plans and runs up to `count` migrations on one random schema. */
export async function checkPredictions(stackEnv, seed, count, tally) {
  const random = new Random(`plan ${seed}`);
  const settings = { ...randomSettings(random), keyless: random.pick(["replicate", "replicate", "skip"]) };
  const pipe = await openPipe(onEmbeddedStore(stackEnv), settings);
  await pipe.postgres(
    `ALTER DATABASE ${pipe.name} SET search_path = public, away; ALTER DATABASE ${pipe.name} SET TimeZone = 'UTC'`,
  );
  const database = await Database.connect(pipe.env.WALHOUSE_POSTGRES_URL);
  try {
    await using shadow = await lendShadow();
    await database.query(`${SETUP}; ${FUNCTIONS}`);
    for (const name of TABLE_NAMES.slice(0, 2))
      await database.run(createTable(name, random, { secret: name === "t0" }));
    for (const table of await database.tables()) await database.attempt(insert(table, random, { rows: 10 }));
    await database.run("ANALYZE");
    await pipe.setup();
    const replicated = (await database.tables()).filter(({ keyless }) => !keyless || settings.keyless === "replicate");
    if (replicated[0]) await new Additions().add(pipe, replicated[0], random);
    if (replicated[0]) await addObstacle(pipe, replicated.at(-1), random);
    for (let left = count; left > 0; left--) {
      const sql = await randomMigration(database, random);
      database.history.push(`${sql};`);
      if (!(await planAndRun(pipe, sql, shadow.url, tally))) break;
    }
  } catch (error) {
    throw new Error(
      [`Seed ${seed} failed: ${error.message}`, `-- ${JSON.stringify(settings)}`, ...database.history].join("\n"),
      { cause: error },
    );
  } finally {
    await database.close();
    await pipe.close();
  }
}
