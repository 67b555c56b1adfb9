import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { WalhouseError } from "../../common/errors.ts";
import { clientConfig } from "./config.ts";
import { GaveWay, postgresError } from "./errors.ts";
import { Session } from "./session.ts";

/**
 * Values print by the reader's settings, so those are pinned. The timeouts keep our locks short, even if we freeze.
 * A marker's commit waits for no standby, except on Neon, where WAL counts as written only once its safekeepers have it.
 */
const SESSION_SETTINGS = `
  SET client_encoding = 'UTF8'; SET DateStyle = 'ISO, YMD'; SET TimeZone = 'UTC'; SET IntervalStyle = 'iso_8601';
  SET bytea_output = 'hex'; SET extra_float_digits = 3; SET search_path = pg_catalog; SET row_security = off;
  SET standard_conforming_strings = on; SET default_transaction_isolation = 'read committed'; SET jit = off;
  SET statement_timeout = '60s'; SET lock_timeout = '2s'; SET idle_in_transaction_session_timeout = '15s';
  SET tcp_user_timeout = '60s';
  SELECT set_config('synchronous_commit', CASE WHEN current_setting('neon.timeline_id', true) <> '' THEN 'on' ELSE 'local' END, false)`;

/** Without it, a killed poller's backend keeps the slot until it has decoded its window. Only some systems have it. */
const NOTICE_DEAD_CLIENT = "SET client_connection_check_interval = '2s'";

const WATCH_MS = 500;
const BLIND_LOOKS = 3;
const END_IF_BLOCKING = `SELECT pg_terminate_backend($1)
  WHERE EXISTS (SELECT FROM pg_locks WHERE NOT granted AND $1 = ANY(pg_blocking_pids(pid)))`;

const backendOf = async (client: pg.ClientBase): Promise<number> =>
  (await client.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;

/** The source database. */
export class Source {
  readonly #pool: pg.Pool;
  /** The process id of each connection that has been prepared. */
  readonly #backends = new WeakMap<pg.PoolClient, number>();
  #direct = false;

  /** Each of `copyConnections` may need one more to watch its lock. The poller and batch-sync need a few. */
  constructor(url: string, caPath?: string, copyConnections = 3) {
    this.#pool = new pg.Pool({ ...clientConfig(url, caPath), max: 2 * copyConnections + 6, allowExitOnIdle: true });
    // The pool drops a connection that dies while idle. A busy one reports through its query.
    this.#pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
  }

  /** A connection that saw an error is closed, which also ends any transaction or COPY on it. */
  async session<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const client = await this.#connect().catch((error: unknown) => Promise.reject(postgresError(error)));
    try {
      const result = await work(new Session(client, this.#backends.get(client) as number));
      client.release();
      return result;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  /**
   * For work that holds a lock on a table. If another session comes to wait for that lock, the work is ended with a
   * `GaveWay` error: every query on the table would queue up behind that session.
   */
  yielding<T>(work: (session: Session) => Promise<T>): Promise<T> {
    return this.session(async (session) => {
      const done = new AbortController();
      const gaveWay = this.#watch(session, done.signal);
      const [outcome] = await Promise.allSettled([work(session)]);
      done.abort();
      if (await gaveWay) throw new GaveWay();
      if (outcome.status === "rejected") throw outcome.reason;
      return outcome.value;
    });
  }

  query<Row>(sql: string, values?: unknown[]): Promise<Row[]> {
    return this.session((session) => session.query<Row>(sql, values));
  }

  close(): Promise<void> {
    return this.#pool.end();
  }

  /**
   * Returns whether it ended the session. A cancel would not do: it cannot interrupt a write to a slow client. If it
   * cannot look, as when it gets no connection, it takes it that someone waits.
   */
  async #watch(session: Session, done: AbortSignal): Promise<boolean> {
    for (let blind = 0; await sleep(WATCH_MS, true, { signal: done }).catch(() => false); ) {
      const client = await this.#connect().catch(() => undefined);
      const ended = await client?.query(END_IF_BLOCKING, [session.backend]).catch(() => undefined);
      client?.release(!ended);
      if (ended?.rowCount) return true;
      blind = ended ? 0 : blind + 1;
      if (blind < BLIND_LOOKS || done.aborted) continue;
      session.abandon();
      return true;
    }
    return false;
  }

  async #connect(): Promise<pg.PoolClient> {
    const client = await this.#pool.connect();
    if (this.#backends.has(client)) return client;
    try {
      // This comes first: behind a transaction pooler, our settings would stick to the application's connections.
      const backend = await backendOf(client);
      if (!this.#direct) await this.#refusePooler(client, backend);
      await client.query(SESSION_SETTINGS);
      await client.query(NOTICE_DEAD_CLIENT).catch(() => {});
      this.#backends.set(client, backend);
      return client;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  /** Any proxy announces a process id of its own. Only a transaction pooler lends our idle backend to another client. */
  async #refusePooler(client: pg.PoolClient, backend: number): Promise<void> {
    if (backend !== (client as { processID?: number }).processID) {
      const other = await this.#pool.connect();
      try {
        if ((await backendOf(other)) === backend || (await backendOf(client)) !== backend)
          throw new WalhouseError("POSTGRES_POOLER", "WALHOUSE_POSTGRES_URL leads to a transaction pooler");
      } finally {
        other.release(true);
      }
    }
    this.#direct = true;
  }
}
