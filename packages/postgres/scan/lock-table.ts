import type { TableName } from "../../settings/table-names.ts";
import { quoteTable, type Session } from "../connection/session.ts";
import type { SessionSettings } from "../connection/set-up.ts";

export interface LockedColumn {
  attnum: number;
  name: string;
  typeOid: number;
  /** Its type, with the domains removed. */
  baseType: string;
  /** The type's output function, if it is built in and takes just this type. */
  printer: string | null;
}

/** A domain may be over another domain. */
const COLUMNS = `
  WITH RECURSIVE columns AS (
    SELECT attnum, attname, atttypid, atttypid AS base FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT attnum, attname, atttypid, typbasetype FROM columns JOIN pg_type t ON t.oid = base WHERE typbasetype <> 0)
  SELECT attnum, attname AS name, atttypid AS "typeOid", format_type(base, -1) AS "baseType",
    (SELECT 'pg_catalog.' || quote_ident(proname) FROM pg_proc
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
  /** For `Session.with`, around each statement that reads the table. */
  settings: SessionSettings;
}

/** The table `$1` and its partitions. */
export const TREE = `WITH RECURSIVE tree(oid) AS (
  SELECT $1::oid UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
    JOIN pg_class c ON c.oid = inhrelid WHERE relispartition AND NOT inhdetachpending)`;

/** `pg_depend` lists no built-in function. */
const USERS_CODE = `${TREE} SELECT FROM tree
  JOIN pg_depend part ON part.refclassid = 'pg_class'::regclass AND part.refobjid = tree.oid
    AND part.classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass) AND part.deptype IN ('a', 'i')
  JOIN pg_depend used ON used.classid = part.classid AND used.objid = part.objid
    AND used.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) LIMIT 1`;

/**
 * To plan any query of a table, Postgres expands the functions in its indexes, its statistics and its partition key,
 * and looks up the names in their bodies by the reader's search path. So such a table alone is read under the user's
 * path. Whoever can put a function on that path can then already have ours run it, through those bodies. But one that
 * merely shares a built-in's name must not change what is copied, so the scans give each name with its schema.
 */
async function settingsToRead(session: Session, oid: number): Promise<SessionSettings> {
  const found = await session.query(USERS_CODE, [oid]);
  return found.length > 0 ? { search_path: session.backend.usersPath } : {};
}

/**
 * A materialized view can be locked only by a query, which takes its snapshot before its lock. `current` is false if
 * the table was rewritten in between. No lock on a table keeps its schema from being renamed, and an imported snapshot
 * would show the old name for ever. So that name comes from a function, which sees the catalog as it is now.
 */
const NAME = `SELECT coalesce((pg_identify_object_as_address(n.tableoid, n.oid, 0)).object_names[1], nspname) AS schema,
    relname AS name, relkind AS kind, relfilenode AS filenode, relispopulated AS populated,
    relfilenode = coalesce(pg_relation_filenode(c.oid), 0) AS current
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`;
type NameRow = TableName & { kind: string; filenode: number; populated: boolean; current: boolean };

/** Runs the first query of a transaction, which gives it the snapshot that it keeps. */
type FixSnapshot = () => Promise<unknown>;

async function lock(session: Session, oid: number, table: NameRow, from: string, fix?: FixSnapshot): Promise<void> {
  if (table.kind !== "m") await session.query(`LOCK ${from} IN ACCESS SHARE MODE`);
  await fix?.();
  if (table.kind === "m" && table.populated)
    await session.with(await settingsToRead(session, oid), () => session.query(`SELECT FROM ${from} LIMIT 0`));
}

/**
 * Opens a transaction in which the table keeps its name and columns, or gives undefined if it is gone.
 * The caller commits. Locks go by name, so the name is read again once the lock is held.
 */
export async function lockTable(
  session: Session,
  oid: number,
  root: number,
  fixSnapshot?: FixSnapshot,
): Promise<LockedTable | undefined> {
  for (;;) {
    const [table] = await session.query<NameRow>(NAME, [oid]);
    await session.query(`BEGIN ISOLATION LEVEL ${fixSnapshot ? "REPEATABLE READ" : "READ COMMITTED"} READ ONLY`);
    if (!table) return undefined;
    const from = `${table.kind === "p" ? "" : "ONLY "}${quoteTable(table)}`;
    const failure = await lock(session, oid, table, from, fixSnapshot).then(
      () => undefined,
      (error: unknown) => error,
    );
    if (failure) await session.query("ROLLBACK");
    const [now] = await session.query<NameRow>(NAME, [oid]);
    if (now?.current && quoteTable(now) === quoteTable(table) && now.populated === table.populated) {
      if (failure) throw failure;
      const columns = await session.query<LockedColumn>(COLUMNS, [root]);
      const { filenode, populated } = now;
      return {
        from,
        filenode,
        populated,
        columns: new Map(columns.map((column) => [column.attnum, column])),
        settings: await settingsToRead(session, oid),
      };
    }
    if (!failure) await session.query("ROLLBACK");
  }
}
