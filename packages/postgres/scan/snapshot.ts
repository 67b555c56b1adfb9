// With no key, rows that are read under different snapshots cannot be matched up. So such a table is read under one.

import { parseSnapshot } from "../../engine/stream/transactions.ts";
import { quoteName, type Session } from "../connection/session.ts";
import type { SessionSettings } from "../connection/set-up.ts";
import type { Source } from "../connection/source.ts";
import { type Published, rowFilterOf } from "../replication/row-filter.ts";
import { type LockedColumn, lockTable } from "./lock-table.ts";
import { type Cell, type Chunk, cellsOf, currentColumns, inPages, type ReadColumn } from "./scans.ts";
import { type PartitionSize, partitionSizes } from "./tables.ts";

/** A table as one snapshot sees it. */
export interface SnapshotView {
  session: Session;
  /** Ready for a FROM clause, with the alias `t` and the condition that the published rows meet. */
  from: string;
  /** The same, for the rows of one chunk. */
  fromPages(chunk: Chunk): Promise<string>;
  partitions(): Promise<PartitionSize[]>;
  /** The wanted columns. */
  cells: Cell[];
  /** As `pg_current_snapshot` prints it, and the source's clock then. */
  snapshot: string;
  timeMs: number;
  /** With `listsOpen`, the ids of the transactions that it found running, and of their subtransactions. */
  openXids: number[];
}

export interface SnapshotRequest {
  published: Published;
  columns: ReadColumn[];
  timeoutMs: number;
  listsOpen?: boolean;
}

/** How far back subtransactions are looked for. A million take about a second. */
const MOST_XIDS = 1_000_000;
const TRIES = 10;

/**
 * A row bears the id of the subtransaction that wrote it, and a snapshot lists no subtransactions. So each id in its range
 * is asked about, the highest first. A transaction's own id is its lowest: if that is still open, so were the others.
 */
const snapshotSql = (xids: number): string => `
  SELECT taken::text AS snapshot, now(), ARRAY(
    SELECT xid::float8 FROM (SELECT generate_series(high - 1, greatest(low, high - ${xids}), -1) AS xid) xids
    WHERE pg_xact_status(xid::text::xid8) = 'in progress') AS open
  FROM pg_current_snapshot() taken,
    LATERAL (SELECT pg_snapshot_xmin(taken)::text::int8 AS low, pg_snapshot_xmax(taken)::text::int8 AS high) range`;

type Taken = { snapshot: string; now: Date; open: number[] };

/** Whether a transaction has ended between the snapshot and the question about it. */
function hasMissedSome({ snapshot, open }: Taken): boolean {
  const { xmax, running } = parseSnapshot(snapshot);
  return running
    .difference(new Set(open))
    .values()
    .some((xid) => xid >= xmax - MOST_XIDS);
}

const noRows = (columns: LockedColumn[]): string =>
  `(SELECT ${columns.map(({ name, baseType }) => `NULL::${baseType} AS ${quoteName(name)}`).join()} LIMIT 0)`;

async function viewOf(
  session: Session,
  { published, columns, listsOpen = false }: SnapshotRequest,
): Promise<{ view: SnapshotView; settings: SessionSettings } | undefined> {
  for (let tries = 1; ; tries++) {
    let taken = undefined as Taken | undefined;
    const table = await lockTable(session, published.oid, published.oid, async () => {
      taken = await session.one<Taken>(snapshotSql(listsOpen ? MOST_XIDS : 0));
    });
    const filter = await rowFilterOf(session, published);
    const found = table && currentColumns(columns, table.columns);
    if (!found || !filter || !taken) return undefined;
    if (listsOpen && hasMissedSome(taken) && tries < TRIES) {
      await session.query("ROLLBACK");
      continue;
    }
    const view: SnapshotView = {
      session,
      from: `${table.populated ? table.from : noRows(found)} t WHERE ${filter}`,
      async fromPages(chunk) {
        const sql = "SELECT $1::pg_catalog.oid::pg_catalog.regclass::pg_catalog.text AS name";
        const { name } = await session.one<{ name: string }>(sql, [chunk.partition]);
        return `ONLY ${name} t WHERE ${inPages(chunk)} AND ${filter}`;
      },
      partitions: () => session.with({ search_path: "pg_catalog" }, () => partitionSizes(session, published.oid)),
      cells: cellsOf(columns, found),
      snapshot: taken.snapshot,
      timeMs: taken.now.getTime(),
      openXids: [...new Set(taken.open).union(parseSnapshot(taken.snapshot).running)],
    };
    return { view, settings: table.settings };
  }
}

/** The session is idle while ClickHouse takes an insert, or while other sessions read under its snapshot. */
const LONGEST_IDLE_MS = 150_000;

/**
 * Runs `read` under one snapshot. The table's lock is held throughout, and given up if another session waits for it.
 * The result is undefined if the table is gone or unpublished, or lacks one of the columns.
 */
export function underOneSnapshot<T>(
  source: Source,
  request: SnapshotRequest,
  read: (view: SnapshotView) => Promise<T>,
): Promise<T | undefined> {
  const limits = {
    statement_timeout: Math.ceil(request.timeoutMs),
    idle_in_transaction_session_timeout: LONGEST_IDLE_MS,
    // It takes one core of the server.
    max_parallel_workers_per_gather: 0,
  };
  return source.yielding(async (session) => {
    const opened = await viewOf(session, request);
    const result = opened && (await session.with({ ...opened.settings, ...limits }, () => read(opened.view)));
    await session.query("COMMIT");
    return result;
  });
}

/** Lets other sessions read under this one's snapshot, for as long as its transaction lasts. */
export async function exportSnapshot(session: Session): Promise<string> {
  return (await session.one<{ name: string }>("SELECT pg_catalog.pg_export_snapshot() AS name")).name;
}
