import assert from "node:assert/strict";
import { liveColumns } from "../../../packages/core/table/layout.ts";
import { allEntries } from "../../../packages/stores/document.ts";
import { unpackSegment } from "../../../packages/stores/segment-queue.ts";
import { clickhouseText } from "../../support/pipe.ts";
import { MARKER } from "./column-types.ts";

/** Returns a list that gets every queued segment that holds a value of an excluded column. */
export function watchQueue(pipe) {
  const { queue, blobs } = pipe.host.runtime.stores;
  const send = queue.send.bind(queue);
  const leaks = [];
  queue.send = async (body) => {
    const { to, sections } = await unpackSegment(body, blobs);
    if (sections.some(({ records }) => records.some((bytes) => bytes.includes(MARKER)))) leaks.push(to);
    return send(body);
  };
  return leaks;
}

/** Which tables and columns there should be is taken from Postgres alone. */
export async function assertEqual(pipe, database) {
  const differences = await pipe.differences();
  const [{ version }] = await database.query("SELECT current_setting('server_version_num')::int AS version");
  const { entries } = await pipe.host.runtime.state.sync.read(allEntries);
  const present = await pipe.clickhouse("SELECT table, name FROM system.columns WHERE database = currentDatabase()");

  for (const { oid, name, columns } of await database.tables()) {
    const wanted = columns.filter(({ type, generated }) => type !== "secret" && (!generated || version >= 180000));
    const missing = wanted.filter((column) => !present.some((row) => row[0] === name && row[1] === column.name));
    assert.deepEqual(missing, [], `ClickHouse lacks columns of ${name}`);

    // The comparison of contents goes by the replica, so it counts only if the replica is this very table.
    const { kind, target } = entries.get(oid)?.phase ?? {};
    assert.deepEqual([kind, target?.currentName], ["streaming", name]);
    const identify = (list) => list.map((column) => `${name}.${column.name} is attnum ${column.attnum}`);
    assert.deepEqual(identify(liveColumns(target.layout)), identify(wanted));
  }
  assert.deepEqual(differences, []);

  for (const name of new Set<string>(present.map(([table]) => table))) {
    assert.doesNotMatch(name, /^_walhouse_/, "A scratch table is left over");
    const everyVersion = await clickhouseText(pipe.env.WALHOUSE_CLICKHOUSE_URL, `SELECT * FROM ${name}`, {
      final: "0",
    });
    assert.ok(!everyVersion.includes(MARKER), `An excluded value is in ${name}`);
  }
}
