import type { TableName } from "../../settings/table-names.ts";
import { quoteTable, type Session } from "../connection/session.ts";

export interface LockedColumn {
  attnum: number;
  name: string;
  typeOid: number;
  /** The type to compare values as, and its equality, which an extension keeps outside our search path. */
  comparedAs: string;
  equals: string;
  /** The type's output function, if it is built in and takes just this type. */
  printer: string | null;
}

/** A domain may be over another domain. Values are compared as the type at the bottom, which is what an index holds. */
const COLUMNS = `
  WITH RECURSIVE columns AS (
    SELECT attnum, attname, atttypid, atttypid AS base FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT attnum, attname, atttypid, typbasetype FROM columns JOIN pg_type t ON t.oid = base WHERE typbasetype <> 0)
  SELECT attnum, attname AS name, atttypid AS "typeOid", format_type(base, -1) AS "comparedAs",
    coalesce((SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
              WHERE oprname = '=' AND oprleft = base AND oprright = base LIMIT 1), '=') AS equals,
    (SELECT typoutput::text FROM pg_proc
     WHERE oid = typoutput AND proargtypes[0] = base AND pronamespace = 'pg_catalog'::regnamespace) AS printer
  FROM columns JOIN pg_type t ON t.oid = base WHERE typbasetype = 0`;

export interface LockedTable {
  /** Ready for a FROM clause. */
  from: string;
  filenode: number;
  /** False for a materialized view that has not been filled, which Postgres refuses to read. */
  populated: boolean;
  /** By the attnum that the column has in `root`. */
  columns: Map<number, LockedColumn>;
}

/**
 * A materialized view can be locked only by a query, which takes its snapshot before its lock. `current` is false if
 * the table was rewritten in between.
 */
const NAME = `SELECT nspname AS schema, relname AS name, relkind AS kind, relfilenode AS filenode, relispopulated AS populated,
    relfilenode = coalesce(pg_relation_filenode(c.oid), 0) AS current
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`;
type NameRow = TableName & { kind: string; filenode: number; populated: boolean; current: boolean };

function lockSql({ kind, populated }: NameRow, from: string): string {
  if (kind !== "m") return `LOCK ${from} IN ACCESS SHARE MODE`;
  return populated ? `SELECT FROM ${from} LIMIT 0` : "SELECT";
}

/**
 * Opens a transaction in which the table keeps its name and columns, or gives undefined if it is gone.
 * The caller commits. Locks go by name, so the name is read again once the lock is held.
 */
export async function lockTable(
  session: Session,
  oid: number,
  root: number,
  isolation: "READ COMMITTED" | "REPEATABLE READ" = "READ COMMITTED",
): Promise<LockedTable | undefined> {
  for (;;) {
    const [table] = await session.query<NameRow>(NAME, [oid]);
    await session.query(`BEGIN ISOLATION LEVEL ${isolation} READ ONLY`);
    if (!table) return undefined;
    const from = `${table.kind === "p" ? "" : "ONLY "}${quoteTable(table)}`;
    const failure = await session.query(lockSql(table, from)).then(
      () => undefined,
      (error: unknown) => error,
    );
    if (failure) await session.query("ROLLBACK");
    const [now] = await session.query<NameRow>(NAME, [oid]);
    if (now?.current && quoteTable(now) === quoteTable(table) && now.populated === table.populated) {
      if (failure) throw failure;
      const columns = await session.query<LockedColumn>(COLUMNS, [root]);
      const { filenode, populated } = now;
      return { from, filenode, populated, columns: new Map(columns.map((column) => [column.attnum, column])) };
    }
    if (!failure) await session.query("ROLLBACK");
  }
}
