import { expect, test } from "vitest";
import { openComparison } from "../../packages/features/audit/compare/comparison.ts";
import { advance, canAdvance, newPass } from "../../packages/features/audit/compare/pass.ts";
import { allEntries } from "../../packages/state/document.ts";
import { newPipe } from "../support/new-pipe.ts";

const LIMITS = { firstRows: 50, mostRows: 50, mostSuspects: 10 };

test("a proven range is not compared again until either side changes it", async () => {
  const pipe = await newPipe();
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY, n int, price numeric, small numeric(5, 2), ratio float8, day date,
      at timestamptz, token uuid, flag bool, doc jsonb, tags text[], prices numeric[], raw bytea);
    INSERT INTO t SELECT i, i, i / 4.0, 1.5, 'NaN', now(), now(), gen_random_uuid(), nullif(i % 2 = 0, true), '{"a": 1}',
      '{a,NULL}', '{1.5}', 'x' FROM generate_series(1, 200) i`);
  await pipe.api.setup();
  await pipe.api.sync();
  const { services } = pipe.host;
  const [table] = (await services.state.sync.read(allEntries)).entries.values();
  const comparison = await openComparison(services, table);

  async function run(proven) {
    let pass = { ...newPass(comparison.layout, await comparison.now(), LIMITS), proven };
    const compared = [];
    const digest = (scope, mostRows) => compared.push(scope.region) && comparison.source.digest(scope, mostRows);
    while (canAdvance(pass))
      pass = await advance({ ...comparison, source: { ...comparison.source, digest } }, pass, LIMITS);
    return { ...pass, compared, ids: pass.suspects.map(({ id }) => JSON.parse(id)[0]) };
  }

  const { proven } = await run([]);
  expect(proven).toMatchObject([{ upTo: "200", rows: 200 }]);
  expect(await run(proven)).toMatchObject({ compared: [{ after: "200" }], done: { rows: 200 }, ids: [] });

  const change = (value) =>
    pipe.clickhouse(`ALTER TABLE t__versions UPDATE n = ${value} WHERE id = 70 SETTINGS mutations_sync = 1`);
  await change(0);
  expect((await run(proven)).ids).toEqual(["70"]);
  await change(70);
  await pipe.postgres("UPDATE t SET n = 0 WHERE id = 120");
  expect((await run(proven)).ids).toEqual(["120"]);
});
