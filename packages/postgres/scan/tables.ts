import { hasCode } from "../../core/errors.ts";
import type { TableName } from "../../core/settings/table-names.ts";
import type { LeafSize } from "../../core/table/copy-progress.ts";
import { quoteTable, type Session } from "../connection/session.ts";
import type { Source } from "../connection/source.ts";

export interface LockedColumn {
  attnum: number;
  name: string;
  typeOid: number;
  /** The type to compare values as, and its equality, which an extension keeps outside our search path. */
  comparedAs: string;
  equals: string;
}

const COLUMNS = `
  SELECT attnum, attname AS name, atttypid AS "typeOid", format_type(base, -1) AS "comparedAs",
    coalesce((SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
              WHERE oprname = '=' AND oprleft = base AND oprright = base LIMIT 1), '=') AS equals
  FROM pg_attribute, LATERAL (SELECT coalesce(nullif(typbasetype, 0), oid) AS base FROM pg_type WHERE oid = atttypid) t
  WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped`;

export interface LockedTable {
  /** Ready for a FROM clause. */
  from: string;
  filenode: number;
  /** By the attnum that the column has in `root`. */
  columns: Map<number, LockedColumn>;
}

const NAME = `SELECT nspname AS schema, relname AS name, relkind = 'p' AS partitioned, relfilenode AS filenode
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`;
type NameRow = TableName & { partitioned: boolean; filenode: number };

/**
 * Opens a transaction in which the table keeps its name and columns, or gives undefined if it is gone.
 * The caller commits. Locks go by name, so the name is read again once the lock is held.
 */
export async function lockTable(session: Session, oid: number, root: number): Promise<LockedTable | undefined> {
  for (;;) {
    await session.query("BEGIN READ ONLY");
    const [table] = await session.query<NameRow>(NAME, [oid]);
    if (!table) return undefined;
    const from = `${table.partitioned ? "" : "ONLY "}${quoteTable(table)}`;
    const failure = await session.query(`LOCK ${from} IN ACCESS SHARE MODE`).then(
      () => undefined,
      (error: unknown) => error,
    );
    if (failure) await session.query("ROLLBACK");
    const [now] = await session.query<NameRow>(NAME, [oid]);
    if (now && quoteTable(now) === quoteTable(table)) {
      if (failure) throw failure;
      const columns = await session.query<LockedColumn>(COLUMNS, [root]);
      return { from, filenode: now.filenode, columns: new Map(columns.map((column) => [column.attnum, column])) };
    }
    if (!failure) await session.query("ROLLBACK");
  }
}

/**
 * Whether the table still has a row from before transaction `xid`. VACUUM FULL and CLUSTER keep each row's xmin;
 * ALTER TABLE and TRUNCATE leave no such row. A table that is locked again already proves nothing.
 */
export async function hasRowsBefore(source: Source, oid: number, xid: number): Promise<boolean> {
  try {
    return await source.session(async (session) => {
      const table = await lockTable(session, oid, oid);
      const sql = `SELECT FROM (SELECT xmin FROM ${table?.from} LIMIT 10000) sample WHERE age(xmin) > age($1::text::xid) LIMIT 1`;
      const found = table ? await session.query(sql, [xid % 2 ** 32]) : [];
      await session.query("COMMIT");
      return found.length > 0;
    });
  } catch (error) {
    if (hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) return false;
    throw error;
  }
}

const TREE = `WITH RECURSIVE tree(oid) AS (
  SELECT $1::oid UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
    JOIN pg_class c ON c.oid = inhrelid WHERE relispartition)`;

/** The leaves that `root` has now: all of them, or those of `only`. */
export function leafSizes(session: Session, root: number, only?: number[]): Promise<LeafSize[]> {
  return session.query<LeafSize>(
    `${TREE} SELECT oid, (pg_relation_size(oid) / current_setting('block_size')::int)::float8 AS pages,
       pg_table_size(oid)::float8 AS bytes, relfilenode AS filenode
     FROM tree JOIN pg_class USING (oid) WHERE relkind = 'r' AND ($2::oid[] IS NULL OR oid = ANY($2)) ORDER BY oid`,
    [root, only],
  );
}

/** The open transactions that have written to the table. */
export async function writersOf(session: Session, root: number): Promise<string[]> {
  const rows = await session.query<{ id: string }>(
    `${TREE} SELECT DISTINCT virtualtransaction AS id FROM pg_locks WHERE relation IN (TABLE tree) AND granted
       AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
    [root],
  );
  return rows.map((row) => row.id);
}
