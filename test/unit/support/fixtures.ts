import * as fc from "fast-check";
import { clickhouseDialect } from "../../../packages/clickhouse/ddl/dialect.ts";
import { observeAll } from "../../../packages/engine/catalog/observe.ts";
import { positionAt } from "../../../packages/engine/stream/position.ts";
import { EXTENSIONS } from "../../../packages/hosts/extensions.ts";
import { parseSettings } from "../../../packages/settings/schema.ts";

fc.configureGlobal({ seed: 1, numRuns: 300 });

export { fc };

export const dialect = clickhouseDialect("test");

export const contextOf = (settings = {}) => ({ settings: parseSettings(settings), extensions: EXTENSIONS });

/** The position at an LSN. */
export const at = (lsn) => positionAt(1, BigInt(lsn));

const TYPE_OIDS = { int4: 23, int8: 20, text: 25, varchar: 1043, xml: 142, date: 1082 };

export const column = (attnum, name, base = "int4", more = {}) => ({
  attnum,
  name,
  typeOid: TYPE_OIDS[base],
  typeName: base,
  type: { base, typmod: -1 },
  notNull: attnum === 1,
  xmin: "100",
  typeFingerprints: [],
  ...more,
});

export const partition = (oid, more = {}) => ({
  oid,
  name: `public.partition${oid}`,
  filenode: oid,
  link: "",
  bounds: [{ kind: "range", columns: [1], from: [`${oid}`], to: [`${oid + 1}`] }],
  exact: true,
  stored: {},
  ...more,
});

/** What the catalog says of a table whose key is its first column, `id`. */
export function snapshot(columns = [column(2, "v")], more = {}) {
  const { oid = 1 } = more;
  return {
    oid,
    schema: "public",
    name: "t",
    partitioned: false,
    mode: "key",
    columns: [column(1, "id"), ...columns],
    generated: [],
    lastAttnum: columns.at(-1)?.attnum ?? 1,
    key: [1],
    keyId: 1,
    membership: "1",
    publication: { xmin: "1", owner: 10 },
    filtered: false,
    misnamedAs: [],
    listed: true,
    partitions: [partition(oid)],
    ...more,
  };
}

/** Returns a function that takes the next snapshot of all tables, 100 LSNs after the last, and gives their entries. */
export function catalog(firstSettings = {}, hashKey?) {
  let [entries, lsn] = [[], 0];
  return (tables, { replaced = [], settings = firstSettings, ...moment } = {}) => {
    lsn += 100;
    entries = observeAll(
      entries,
      { tables, leftOut: [] },
      { ...contextOf(settings), hashKey },
      {
        revision: at(lsn),
        position: at(lsn - 1),
        xid: lsn,
        replaced: new Set(replaced),
        ...moment,
      },
    );
    return entries;
  };
}
