import { quoteName } from "../../clickhouse/quote.ts";
import { inRegions } from "../../clickhouse/rows/regions.ts";
import { hasCode } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { END } from "../../core/stream/position.ts";
import { type Replica, targetOf } from "../../core/table/replica.ts";
import { departureOf, type Region } from "../../core/table/retained.ts";
import { leafSizes } from "../../postgres/scan/tables.ts";
import { newId } from "../../system/ids.ts";
import type { Runtime } from "../runtime.ts";
import { changeControl, findTables } from "./control.ts";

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

async function noticeFor(runtime: Runtime, replica: Replica): Promise<RefreshNotice> {
  const [table, target] = [qualified(replica.source), targetOf(replica)];
  const regions = [...replica.retained, ...(await lateDepartures(runtime, replica))];
  if (!target?.uuid || regions.length === 0) return { table };
  const rows = await runtime.target
    .count(`${quoteName(target.currentName)} FINAL WHERE ${inRegions(regions, target.layout)}`)
    // A refresh is also how a table that was dropped in ClickHouse comes back.
    .catch((error: unknown) => (hasCode(error, "TARGET_CHANGED") ? 0 : Promise.reject(error)));
  if (rows === 0) return { table };
  return {
    table,
    removes: { rows, exact: regions.every(({ exact }) => exact), reasons: regions.map(({ note }) => note) },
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
