// A server, a database, a role and the URL's `options` can each change the settings that a connection starts with. So
// every connection is set up here before it is used, with each setting that walhouse depends on.
import pg from "pg";

export type SessionSettings = Record<string, string | number>;

/** These change what a statement means, or how its values print. */
const MEANING: SessionSettings = {
  // Postgres picks the function or operator whose arguments fit best, from any schema on the path. So anyone who may
  // create one there could have it run in place of a built-in, as our role.
  search_path: "pg_catalog",
  // A policy then makes a read fail, where it would hide rows.
  row_security: "off",
  DateStyle: "ISO, YMD",
  TimeZone: "UTC",
  IntervalStyle: "iso_8601",
  bytea_output: "hex",
  extra_float_digits: 3,
  standard_conforming_strings: "on",
  array_nulls: "on",
  transform_null_equals: "off",
  quote_all_identifiers: "off",
};

/** In milliseconds. The first three keep our locks short, even if we freeze. */
const TIMEOUTS: SessionSettings = {
  statement_timeout: 60_000,
  lock_timeout: 2000,
  idle_in_transaction_session_timeout: 15_000,
  // Those three bound every transaction of ours already, and a slot call may rightly take minutes.
  transaction_timeout: 0,
  // The poller's main connection is idle for as long as a slot call runs on another.
  idle_session_timeout: 3_600_000,
  tcp_user_timeout: 60_000,
};

const PLANNER: SessionSettings = {
  jit: "off",
  // Without these, each range of pages and each lookup by key would read the whole table.
  enable_tidscan: "on",
  enable_indexscan: "on",
  enable_nestloop: "on",
  // It would evaluate the functions in a table's constraints, which may need the user's search path.
  constraint_exclusion: "off",
};

/** `default_transaction_read_only` is not here: it is how a DBA forbids changes to the publication. */
export const PINNED: SessionSettings = {
  ...TIMEOUTS,
  ...MEANING,
  ...PLANNER,
  client_encoding: "UTF8",
  client_min_messages: "warning",
  exit_on_error: "off",
  default_transaction_isolation: "read committed",
};

/** It passes over a setting that this version of Postgres lacks. No value stands for the one that the connection began with. */
export function setSql(settings: Partial<SessionSettings>): string {
  const calls = Object.entries(settings).map(([name, value]) => {
    const text = value === undefined ? "NULL" : pg.escapeLiteral(String(value));
    return `CASE WHEN pg_catalog.current_setting('${name}', true) IS NOT NULL THEN pg_catalog.set_config('${name}', ${text}, false) END`;
  });
  return `SELECT ${calls.join(", ")}`;
}

/** Gives the rest of a transaction the meaning that any other session of our role has. */
export const USERS_MEANING_SQL = Object.keys(MEANING)
  .map((name) => `SET LOCAL ${name} TO DEFAULT`)
  .join("; ");

/** A marker's commit waits for no standby, except on Neon, where WAL counts as written only once its safekeepers have it. */
const COMMIT_LOCALLY = `set_config('synchronous_commit',
  CASE WHEN current_setting('neon.timeline_id', true) <> '' THEN 'on' ELSE 'local' END, false)`;

/** Without it, a killed poller's backend keeps the slot until it has decoded its window. Only some systems allow it. */
const NOTICE_DEAD_CLIENT = "SET client_connection_check_interval = '2s'";

/** The server's process behind one connection. */
export interface Backend {
  pid: number;
  /** The server's clock at the set-up. A process with this id that started later is another one. */
  setUpAt: string;
  /** The search path that the connection began with, behind the built-in schema. */
  usersPath: string;
}

/** It sets nothing, so it is safe behind any pooler. */
export async function identify(client: pg.ClientBase): Promise<{ pid: number; path: string }> {
  const sql = "SELECT pg_catalog.pg_backend_pid() AS pid, pg_catalog.current_setting('search_path') AS path";
  return (await client.query(sql)).rows[0];
}

/** Takes what `identify` gave. */
export async function setUp(client: pg.ClientBase, { pid, path }: { pid: number; path: string }): Promise<Backend> {
  const results: unknown = await client.query(`${setSql(PINNED)}; SELECT now()::text AS now, ${COMMIT_LOCALLY}`);
  const [, { rows }] = results as [unknown, { rows: [{ now: string }] }];
  await client.query(NOTICE_DEAD_CLIENT).catch((error: unknown) => {
    if (!(error instanceof pg.DatabaseError)) throw error;
  });
  return { pid, setUpAt: rows[0].now, usersPath: path.trim() ? `pg_catalog, ${path}` : "pg_catalog" };
}
