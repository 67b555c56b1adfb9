import { isIntact } from "../../clickhouse/ddl/tables.ts";
import { qualified } from "../../core/settings/table-names.ts";
import type { Control } from "../../core/state.ts";
import type { Position } from "../../core/stream/position.ts";
import { needRefresh, newReplica, type Replica, remember } from "../../core/table/replica.ts";
import { followTable, mayRefresh } from "./follow-table.ts";
import type { SyncRun } from "./run.ts";

/** A request also rebuilds a table that someone has dropped or altered in ClickHouse. */
export async function takeRequests(run: SyncRun, { refresh }: Control): Promise<void> {
  if (!refresh || refresh.id === run.request) return;
  for (const replica of run.replicas) {
    const id = refresh.tables[replica.oid];
    if (!id || id === replica.request || replica.absent) continue;
    const { table } = replica;
    const rebuild = table?.uuid !== undefined && !(await isIntact(run.runtime.target, table));
    replica.request = id;
    run.retrying.add(replica);
    needRefresh(replica, "it was asked for", { rebuild, asked: true });
  }
  run.request = refresh.id;
}

function retire(run: SyncRun, replica: Replica, reason: string): void {
  if (replica.absent) return;
  Object.assign(replica, { absent: reason, copies: [], refreshNeeded: undefined });
  remember(replica, { changes: [`no longer replicated, and its rows are kept: ${reason}`] });
  run.runtime.telemetry.metric("SchemaChanges", 1);
  run.log(replica, `No longer replicated: ${reason}`, "warn");
}

/**
 * Brings the cached schemas up to the poller's latest catalog, which is `wanted` or newer. Schemas may run ahead
 * of the changes, because changes find their columns by attnum.
 */
export async function followCatalog(run: SyncRun, wanted: Position): Promise<void> {
  const startsRefresh = (replica: Replica): boolean => Boolean(replica.refreshNeeded) && mayRefresh(run, replica);
  if (
    wanted <= run.revision &&
    !run.replicas.some((replica) => run.retrying.has(replica) || (!replica.paused && startsRefresh(replica)))
  )
    return;
  const { body: catalog } = await run.runtime.aws.poller.read();
  if (!catalog || catalog.revision < run.revision) return;

  const sources = new Map(catalog.tables.map((table) => [table.oid, table]));
  const leftOut = new Set(catalog.leftOut.map((entry) => entry.table));
  const known = new Set(run.replicas.map((replica) => replica.oid));
  for (const { oid, schema, name, partitioned, target, absent } of catalog.tables)
    if (!known.has(oid) && !absent) run.replicas.push(newReplica(oid, { schema, name, partitioned }, target));

  for (const replica of run.replicas) {
    const source = sources.get(replica.oid);
    replica.stranded = leftOut.has(qualified(replica.source)) && (!source || source.absent !== undefined);
    if (!source || source.absent) {
      retire(run, replica, source?.absent ?? "it was dropped, or `tables` selects it no more");
      continue;
    }
    // A change in Postgres or in the settings may be just what a paused table was waiting for.
    if (replica.paused && catalog.revision > run.revision) run.retrying.add(replica);
    replica.absent = undefined;
    replica.source = { schema: source.schema, name: source.name, partitioned: source.partitioned };
    if (replica.revision < source.revision || startsRefresh(replica))
      await run.attempt(replica, () => followTable(run, replica, source));
  }
  run.replicas = run.replicas.filter((replica) => !replica.absent || replica.table?.uuid);
  run.revision = catalog.revision;
}
