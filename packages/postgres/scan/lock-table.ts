import type { TableName } from "../../core/settings/table-names.ts";
import { quoteTable, type Session } from "../connection/session.ts";

export interface LockedColumn {
  attnum: number;
  name: string;
  typeOid: number;
  /** The type to compare values as, and its equality, which an extension keeps outside our search path. */
  comparedAs: string;
  equals: string;
}

/** A domain may be over another domain. Values are compared as the type at the bottom, which is what an index holds. */
const COLUMNS = `
  WITH RECURSIVE columns AS (
    SELECT attnum, attname, atttypid, atttypid AS base FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT attnum, attname, atttypid, typbasetype FROM columns JOIN pg_type t ON t.oid = base WHERE typbasetype <> 0)
  SELECT attnum, attname AS name, atttypid AS "typeOid", format_type(base, -1) AS "comparedAs",
    coalesce((SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
              WHERE oprname = '=' AND oprleft = base AND oprright = base LIMIT 1), '=') AS equals
  FROM columns JOIN pg_type t ON t.oid = base WHERE typbasetype = 0`;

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
