import assert from "node:assert/strict";
import { quoteName } from "../../../packages/clickhouse/quote.ts";
import { liveColumns } from "../../../packages/engine/table/layout.ts";
import { allEntries } from "../../../packages/state/document.ts";
import { unpackSegment } from "../../../packages/state/segments.ts";
import { clickhouseText } from "../../support/pipe.ts";
import { MARKER } from "./column-types.ts";

/** Returns a list that gets every queued segment that holds a value of an excluded column. */
export function watchQueue(pipe) {
  const { queue, blobs } = pipe.host.services.stores;
  const send = queue.send.bind(queue);
  const leaks = [];
  queue.send = async (body) => {
    const { to, sections } = await unpackSegment(body, blobs);
    if (sections.some(({ records }) => records.some((bytes) => bytes.includes(MARKER)))) leaks.push(to);
    return send(body);
  };
  return leaks;
}

const asText = [(name) => `${name}::text`, (name) => `toString(${name})`];
/** ClickHouse prints no trailing zeros. */
const asDecimal = [(name) => `trim_scale(${name})::text`, asText[1]];
const asMicroseconds = [
  (name) => `(extract(epoch FROM ${name}) * 1e6)::int8::text`,
  (name) => `toString(toUnixTimestamp64Micro(${name}))`,
];
/** An unfit value is read from its exact column, which `exact` names if there is one. */
const orExact = (printed, typed, stored) => [
  (name) => `CASE WHEN ${printed(name)} THEN concat('=', coalesce(${name}::text, 'NULL')) ELSE ${typed(name)} END`,
  (name, exact) => `coalesce(concat('=', ${exact}), ${stored(name)})`,
];
export const SPELLINGS = {
  numeric: orExact((name) => `abs(${name}) >= 1e38 OR min_scale(${name}) > 20`, ...asDecimal),
  date: orExact(
    (name) => `${name} NOT BETWEEN '0001-01-01' AND '9999-12-31'`,
    asText[0],
    (name) => `left(toString(${name}), 10)`,
  ),
  "int4[]": orExact(
    (name) => `${name} IS NULL OR array_ndims(${name}) > 1 OR array_lower(${name}, 1) <> 1`,
    (name) => `translate(${name}::text, '{}', '[]')`,
    asText[1],
  ),
  ...Object.fromEntries(["int4", "int8", "nested", "stage", "duo"].map((type) => [type, asText])),
  "numeric(9,2)": asDecimal,
  "numeric(14,2)": asDecimal,
  ...Object.fromEntries(
    ["text", "varchar(40)", "label"].map((type) => [
      type,
      [(name) => `md5(${name})`, (name) => `lower(hex(MD5(${name})))`],
    ]),
  ),
  uuid: asText,
  timestamp: asMicroseconds,
  timestamptz: asMicroseconds,
};

/** The test's own comparison, which shares nothing with `verify`. It covers the types that migrations convert between. */
async function assertSameRows(pipe, { name, partitioned }, columns) {
  const compared = columns.filter(({ type }) => Object.hasOwn(SPELLINGS, type));
  const stored = (await pipe.clickhouse(`DESCRIBE ${name}`)).map(([column]) => column);
  const exactOf = ({ bareName }) => (stored.includes(`${bareName}__exact`) ? quoteName(`${bareName}__exact`) : "NULL");
  const select = (side) =>
    compared.map((column) => SPELLINGS[column.type][side](column.name, exactOf(column))).join(", ");
  const sorted = (rows) => rows.map((row) => JSON.stringify(row)).sort();
  const from = `${partitioned ? "" : "ONLY "}${name}${name === "filtered" ? " WHERE id <= 40" : ""}`;
  const wanted = await pipe.postgres(`SELECT ${select(0)} FROM ${from}`);
  assert.deepEqual(
    sorted(await pipe.clickhouse(`SELECT ${select(1)} FROM ${name}`)),
    sorted(wanted),
    `${name} differs`,
  );
}

export const replicated = ({ columns }, version) =>
  columns.filter(({ type, generated }) => type !== "secret" && (!generated || version >= 180000));

/** Every table that is called `streaming`, and has no rows that are called retained, must equal Postgres. */
export async function assertTruthful(pipe, database, statuses) {
  for (const table of await database.tables()) {
    const status = statuses.find((each) => each.table === `public.${table.name}` && each.state === "streaming");
    if (status && !status.notes.some((note) => note.includes("rows are kept")))
      await assertSameRows(pipe, table, replicated(table, await database.version()));
  }
}

/** Which tables and columns there should be is taken from Postgres alone. */
export async function assertEqual(pipe, database) {
  const differences = await pipe.differences();
  const { entries } = await pipe.host.services.state.sync.read(allEntries);
  const present = await pipe.clickhouse("SELECT table, name FROM system.columns WHERE database = currentDatabase()");

  for (const table of await database.tables()) {
    const { oid, name } = table;
    const wanted = replicated(table, await database.version());
    const missing = wanted.filter((column) => !present.some((row) => row[0] === name && row[1] === column.bareName));
    assert.deepEqual(missing, [], `ClickHouse lacks columns of ${name}`);

    // `verify` goes by the saved state, so it counts only if that is of this very table.
    const { target, stopped, backfills } = entries.get(oid) ?? {};
    assert.deepEqual([stopped, backfills, target?.currentName], [undefined, [], `${name}__versions`]);
    const identify = (list) =>
      list.map((column) => `${name}.${column.bareName ?? column.name} is attnum ${column.attnum}`);
    assert.deepEqual(identify(liveColumns(target.layout)), identify(wanted));
    await assertSameRows(pipe, table, wanted);
  }
  assert.deepEqual(differences, []);

  for (const name of new Set<string>(present.map(([table]) => table))) {
    assert.doesNotMatch(name, /^_walhouse_/, "A scratch table is left over");
    if (name.endsWith("__at")) continue;
    const everyVersion = await clickhouseText(pipe.clickhouseUrl, `SELECT * FROM ${name}`);
    assert.ok(!everyVersion.includes(MARKER), `An excluded value is in ${name}`);
  }
}
