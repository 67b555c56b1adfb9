// With no key, rows that are read under different snapshots cannot be matched up. So such a table is read in one go.
import { quoteName, type Session } from "../connection/session.ts";
import type { Source } from "../connection/source.ts";
import { type Published, rowFilterOf } from "../replication/row-filter.ts";
import type { Cell } from "./copy-cells.ts";
import { type LockedColumn, lockTable } from "./lock-table.ts";
import { cellsOf, currentColumns, type ReadColumn } from "./scans.ts";

/** A table as one snapshot sees it. */
export interface SnapshotView {
  session: Session;
  /** Ready for a FROM clause, with the alias `t` and the condition that the published rows meet. */
  from: string;
  /** The wanted columns. */
  cells: Cell[];
  /** As `pg_current_snapshot` prints it, and the source's clock then. */
  snapshot: string;
  timeMs: number;
}

const SNAPSHOT = "SELECT pg_current_snapshot()::text AS snapshot, now()";

const noRows = (columns: LockedColumn[]): string =>
  `(SELECT ${columns.map(({ name, baseType }) => `NULL::${baseType} AS ${quoteName(name)}`).join()} LIMIT 0)`;

/**
 * Runs `read` under one snapshot. The table's lock is held throughout, and given up if another session waits for it.
 * The result is undefined if the table is gone or unpublished, or lacks one of the columns.
 */
export function underOneSnapshot<T>(
  source: Source,
  { published, columns, timeoutMs }: { published: Published; columns: ReadColumn[]; timeoutMs: number },
  read: (view: SnapshotView) => Promise<T>,
): Promise<T | undefined> {
  return source.yielding(async (session) => {
    const table = await lockTable(session, published.oid, published.oid, "REPEATABLE READ");
    const filter = await rowFilterOf(session, published);
    const found = table && currentColumns(columns, table.columns);
    const { snapshot, now } = await session.one<{ snapshot: string; now: Date }>(SNAPSHOT);
    // It takes one connection and one core of the server.
    const limits = { statement_timeout: Math.ceil(timeoutMs), max_parallel_workers_per_gather: 0 };
    const result =
      found && filter
        ? await session.with({ ...table.settings, ...limits }, () =>
            read({
              session,
              from: `${table.populated ? table.from : noRows(found)} t WHERE ${filter}`,
              cells: cellsOf(columns, found),
              snapshot,
              timeMs: now.getTime(),
            }),
          )
        : undefined;
    await session.query("COMMIT");
    return result;
  });
}
