// What `import` refuses. test/infra/import.test.ts has the move itself, onto a stage.
import { expect, test } from "vitest";
import { ORIGIN } from "../../../packages/engine/stream/position.ts";
import { expectSame } from "../../support/expectations.ts";
import { newAwsPipe, newPipe } from "../../support/new-pipe.ts";
import { asCommands, openAsUser } from "../../support/user.ts";

const SETTINGS = { overrides: { t: { exclude: ["secret"] } } };

test("an import that is refused leaves the pipe running where it was", async () => {
  const pipe = await newAwsPipe(SETTINGS);
  const folder = pipe.env.WALHOUSE_STATE_DIR;
  const here = asCommands(pipe, { settings: SETTINGS, stateDir: folder });
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 'a')");
  await here.sync();
  async function expectRefused(message, options) {
    await using there = openAsUser(pipe, { settings: SETTINGS, ...options });
    await expect(there.import(folder)).rejects.toMatchObject({
      code: "IMPORT_REFUSED",
      message: expect.stringMatching(message),
    });
  }

  await expectRefused(/this pipe's own/, { stateDir: folder });

  const { env: other } = await newPipe();
  for (const url of ["WALHOUSE_POSTGRES_URL", "WALHOUSE_CLICKHOUSE_URL"])
    await expectRefused(/lead to other databases/, { env: { [url]: other[url] } });

  const link = { walhouse: "Pipe", settings: JSON.stringify({ name: pipe.name }) };
  await expectRefused(/let in .*column secret of public.t/, {
    settings: undefined,
    stateDir: `${folder}/stage`,
    env: { SST_RESOURCE_Pipe: JSON.stringify(link) },
  });

  await pipe.clickhouse("ALTER TABLE t__versions ADD CONSTRAINT small CHECK id < 10");
  await pipe.postgres("INSERT INTO t VALUES (10, 'b')");
  await here.sync();
  await expectRefused(/Changes to public.t are parked/);
  await pipe.clickhouse("ALTER TABLE t__versions DROP CONSTRAINT small");
  await here.sync();

  const { state } = pipe.host.services.stores;
  const claim = { holder: "earlier", untilMs: 0 };
  const head = JSON.stringify({
    cursor: ORIGIN,
    timeMs: 0,
    busy: false,
    copying: false,
    pausedTables: 0,
    refreshesNeeded: 0,
  });
  await state.acquire("batch-sync", claim, Date.now());
  await state.commit("batch-sync", claim, { format: 3, head, bodyName: "", saves: 1_000_000 });
  await expectRefused(/later state of its own/);

  await pipe.postgres("INSERT INTO t VALUES (11, 'c')");
  expect(await here.sync()).toEqual({ problems: [], waiting: [] });
  await expectSame(pipe, "SELECT id FROM t ORDER BY id");
  await here.teardown();
});
