import pg from "pg";
import { WalhouseError } from "../../core/errors.ts";
import { clientConfig } from "./config.ts";
import { postgresError } from "./errors.ts";
import { Session } from "./session.ts";

/** Values print by the reader's settings, so those are pinned. The timeouts keep our locks short, even if we freeze. */
const SESSION_SETTINGS = `
  SET client_encoding = 'UTF8'; SET DateStyle = 'ISO, YMD'; SET TimeZone = 'UTC'; SET IntervalStyle = 'iso_8601';
  SET bytea_output = 'hex'; SET extra_float_digits = 3; SET search_path = pg_catalog; SET row_security = off;
  SET standard_conforming_strings = on; SET default_transaction_isolation = 'read committed'; SET jit = off;
  SET statement_timeout = '60s'; SET lock_timeout = '2s'; SET idle_in_transaction_session_timeout = '15s';
  SET tcp_user_timeout = '60s'; SET synchronous_commit = local`;

/** Without it, a killed poller's backend keeps the slot until it has decoded its window. Only some systems have it. */
const NOTICE_DEAD_CLIENT = "SET client_connection_check_interval = '2s'";

const backendOf = async (client: pg.ClientBase): Promise<number> =>
  (await client.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;

/** The source database. */
export class Source {
  readonly #pool: pg.Pool;
  readonly #prepared = new WeakSet<pg.PoolClient>();
  #direct = false;

  constructor(url: string, caPath?: string) {
    this.#pool = new pg.Pool({ ...clientConfig(url, caPath), max: 12, allowExitOnIdle: true });
    // The pool drops a connection that dies while idle. A busy one reports through its query.
    this.#pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
  }

  /** A connection that saw an error is closed, which also ends any transaction or COPY on it. */
  async session<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const client = await this.#connect().catch((error: unknown) => Promise.reject(postgresError(error)));
    try {
      const result = await work(new Session(client));
      client.release();
      return result;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  query<Row>(sql: string, values?: unknown[]): Promise<Row[]> {
    return this.session((session) => session.query<Row>(sql, values));
  }

  close(): Promise<void> {
    return this.#pool.end();
  }

  async #connect(): Promise<pg.PoolClient> {
    const client = await this.#pool.connect();
    if (this.#prepared.has(client)) return client;
    try {
      // This comes first: behind a transaction pooler, our settings would stick to the application's connections.
      if (!this.#direct) await this.#refusePooler(client);
      await client.query(SESSION_SETTINGS);
      await client.query(NOTICE_DEAD_CLIENT).catch(() => {});
      this.#prepared.add(client);
      return client;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  /** Any proxy announces a process id of its own. Only a transaction pooler lends our idle backend to another client. */
  async #refusePooler(client: pg.PoolClient): Promise<void> {
    const backend = await backendOf(client);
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
