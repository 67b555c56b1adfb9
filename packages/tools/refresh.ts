import { listTables } from "../clickhouse/ddl/tables.ts";
import { liveRowsIn } from "../clickhouse/rows/conditions.ts";
import { newId } from "../common/ids.ts";
import { changeControl } from "../engine/capture/release.ts";
import type { RowRange } from "../engine/catalog/bounds.ts";
import type { Services } from "../engine/extensions.ts";
import { END } from "../engine/stream/position.ts";
import type { TableState } from "../engine/table/table-state.ts";
import type { TargetTable } from "../engine/table/target-table.ts";
import { droppedColumnsOf } from "../features/dropped-columns/dropped-columns.ts";
import { departureOf, type LeftRange, retentionState } from "../features/retention/ranges.ts";
import { partitionSizes } from "../postgres/scan/tables.ts";
import { qualified } from "../settings/table-names.ts";
import { findTables } from "./saved-state.ts";

export interface RefreshNotice {
  table: string;
  /** The rows that only ClickHouse holds, and that the refresh will delete. Unless it is `exact`, the count is a limit. */
  removes?: { rows: number; exact: boolean; reasons: string[] };
  /** The columns that Postgres has dropped, and whose values the refresh will clear. */
  clears?: string[];
}

/** The partitions that have left since batch-sync last looked. */
async function lateDepartures(
  { source }: Services,
  { oid, partitions, source: table }: TableState,
): Promise<LeftRange[]> {
  if (!table.partitioned) return [];
  const present = new Set((await source.session((session) => partitionSizes(session, oid))).map((each) => each.oid));
  const staying = partitions.filter((each) => present.has(each.oid));
  return partitions.filter((each) => !present.has(each.oid)).map((each) => departureOf(each, staying, END));
}

/** During a rebuild, the retained rows are still in the table before it. */
async function countRetained({ target, owner }: Services, table: TargetTable, ranges: RowRange[]): Promise<number> {
  const { uuid, layout } = (!table.filled && table.predecessor) || table;
  const found = (await listTables(target, owner)).find((each) => each.uuid === uuid);
  return found ? target.count(liveRowsIn(found.name, ranges, layout)) : 0;
}

async function noticeFor(services: Services, state: TableState): Promise<RefreshNotice> {
  const table = qualified(state.source);
  const { target } = state;
  const ranges = [...retentionState.of(state).retained, ...(await lateDepartures(services, state))];
  const rows = target && ranges.length > 0 ? await countRetained(services, target, ranges) : 0;
  const dropped = droppedColumnsOf(state).map(({ name }) => name);
  const notice = { table, ...(dropped.length > 0 && { clears: dropped }) };
  if (rows === 0) return notice;
  return {
    ...notice,
    removes: {
      rows,
      exact: ranges.every(({ exact }) => exact),
      reasons: [...new Set(ranges.map(({ note }) => note))],
    },
  };
}

export async function refresh(services: Services, names: string[]): Promise<RefreshNotice[]> {
  const { tables: states } = await findTables(services, names);
  const notices: RefreshNotice[] = [];
  for (const state of states) notices.push(await noticeFor(services, state));
  const id = newId();
  const asked = Object.fromEntries(states.map((state) => [state.oid, id]));
  const answered = (await services.state.sync.head())?.request;
  await changeControl(services, ({ refresh: earlier, ...wanted }) => ({
    ...wanted,
    refresh: { id, tables: { ...(earlier?.id === answered ? {} : earlier?.tables), ...asked } },
  }));
  return notices;
}
