import { listTables } from "../clickhouse/ddl/tables.ts";
import { liveRowsIn } from "../clickhouse/rows/conditions.ts";
import { newId } from "../common/ids.ts";
import type { Services } from "../engine/services.ts";
import { END } from "../engine/stream/position.ts";
import { type TableState, targetOf } from "../engine/table/table-state.ts";
import type { TargetTable } from "../engine/table/target-table.ts";
import { departureOf, type RowRange } from "../features/retention/ranges.ts";
import { partitionSizes } from "../postgres/scan/tables.ts";
import { qualified } from "../settings/table-names.ts";
import { changeControl, findTables } from "./saved-state.ts";

export interface RefreshNotice {
  table: string;
  /** The rows that only ClickHouse holds, and that the refresh will delete. Unless it is `exact`, the count is a limit. */
  removes?: { rows: number; exact: boolean; reasons: string[] };
}

/** The partitions that have left since batch-sync last looked. */
async function lateDepartures({ source }: Services, { oid, leaves, source: table }: TableState): Promise<RowRange[]> {
  if (!table.partitioned) return [];
  const present = new Set((await source.session((session) => partitionSizes(session, oid))).map((leaf) => leaf.oid));
  const staying = leaves.filter((leaf) => present.has(leaf.oid));
  return leaves.filter((leaf) => !present.has(leaf.oid)).map((leaf) => departureOf(leaf, staying, END));
}

/** During a rebuild, the retained rows are still in the table before it. */
async function countRetained({ target, owner }: Services, table: TargetTable, regions: RowRange[]): Promise<number> {
  const { uuid, layout } = (!table.filled && table.predecessor) || table;
  const found = (await listTables(target, owner)).find((each) => each.uuid === uuid);
  return found ? target.count(liveRowsIn(found.name, regions, layout)) : 0;
}

async function noticeFor(services: Services, replica: TableState): Promise<RefreshNotice> {
  const [table, target] = [qualified(replica.source), targetOf(replica)];
  const regions = [...replica.retained, ...(await lateDepartures(services, replica))];
  const rows = target && regions.length > 0 ? await countRetained(services, target, regions) : 0;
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

export async function refresh(services: Services, names: string[]): Promise<RefreshNotice[]> {
  const { replicas } = await findTables(services, names);
  const notices: RefreshNotice[] = [];
  for (const replica of replicas) notices.push(await noticeFor(services, replica));
  const id = newId();
  const asked = Object.fromEntries(replicas.map((replica) => [replica.oid, id]));
  const answered = (await services.state.sync.head())?.request;
  await changeControl(services, ({ refresh: earlier, ...control }) => ({
    ...control,
    refresh: { id, tables: { ...(earlier?.id === answered ? {} : earlier?.tables), ...asked } },
  }));
  return notices;
}
