import { listTables } from "../../clickhouse/ddl/tables.ts";
import { liveRowsIn } from "../../clickhouse/rows/regions.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { END } from "../../core/stream/position.ts";
import { type Replica, targetOf } from "../../core/table/replica.ts";
import { departureOf, type Region } from "../../core/table/retained.ts";
import type { TargetTable } from "../../core/table/target-table.ts";
import { leafSizes } from "../../postgres/scan/tables.ts";
import { newId } from "../../system/ids.ts";
import type { Runtime } from "../runtime.ts";
import { changeControl } from "./control.ts";
import { findTables } from "./find-tables.ts";

export interface RefreshNotice {
  table: string;
  /** The rows that only ClickHouse holds, and that the refresh will delete. Unless it is `exact`, the count is a limit. */
  removes?: { rows: number; exact: boolean; reasons: string[] };
}

/** The partitions that have left since batch-sync last looked. */
async function lateDepartures({ source }: Runtime, { oid, leaves, source: table }: Replica): Promise<Region[]> {
  if (!table.partitioned) return [];
  const present = new Set((await source.session((session) => leafSizes(session, oid))).map((leaf) => leaf.oid));
  const staying = leaves.filter((leaf) => present.has(leaf.oid));
  return leaves.filter((leaf) => !present.has(leaf.oid)).map((leaf) => departureOf(leaf, staying, END));
}

/** During a rebuild, the retained rows are still in the table before it. */
async function countRetained({ target, owner }: Runtime, table: TargetTable, regions: Region[]): Promise<number> {
  const { uuid, layout } = (!table.filled && table.predecessor) || table;
  const found = (await listTables(target, owner)).find((each) => each.uuid === uuid);
  return found ? target.count(liveRowsIn(found.name, regions, layout)) : 0;
}

async function noticeFor(runtime: Runtime, replica: Replica): Promise<RefreshNotice> {
  const [table, target] = [qualified(replica.source), targetOf(replica)];
  const regions = [...replica.retained, ...(await lateDepartures(runtime, replica))];
  const rows = target && regions.length > 0 ? await countRetained(runtime, target, regions) : 0;
  if (rows === 0) return { table };
  return {
    table,
    removes: {
      rows,
      exact: regions.every(({ exact }) => exact),
      reasons: [...new Set(regions.map(({ note }) => note))],
    },
  };
}

export async function refresh(runtime: Runtime, names: string[]): Promise<RefreshNotice[]> {
  const { replicas } = await findTables(runtime, names);
  const notices: RefreshNotice[] = [];
  for (const replica of replicas) notices.push(await noticeFor(runtime, replica));
  const id = newId();
  const asked = Object.fromEntries(replicas.map((replica) => [replica.oid, id]));
  const answered = (await runtime.state.sync.head())?.request;
  await changeControl(runtime, ({ refresh: earlier, ...control }) => ({
    ...control,
    refresh: { id, tables: { ...(earlier?.id === answered ? {} : earlier?.tables), ...asked } },
  }));
  return notices;
}
