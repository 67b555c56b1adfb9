import { Socket } from "node:net";
import pg from "pg";
import { WalhouseError } from "../../common/errors.ts";
import { clientConfig } from "./config.ts";
import { GaveWay, PostgresError, postgresError } from "./errors.ts";
import { Session } from "./session.ts";
import { type Backend, identify, setUp } from "./set-up.ts";
import { type Look, watchLocks, watchSilence } from "./watch.ts";

/** How long a call may last before the server is asked about it. */
export const SILENCE_MS = 10_000;

/** The source database. */
export class Source {
  readonly #pool: pg.Pool;
  /** Of each connection that has been set up. */
  readonly #backends = new WeakMap<pg.PoolClient, Backend>();
  readonly #sockets = new Set<Socket>();
  readonly #silenceMs: number;
  /** For what the server does at once: a connection, its set-up, or a look at another session. */
  readonly #promptMs: number;
  #direct = false;

  /** Each of `copyConnections` may need one more to watch it. The poller and batch-sync need a few. */
  constructor(url: string, caPath?: string, copyConnections = 3, silenceMs = SILENCE_MS) {
    this.#silenceMs = silenceMs;
    this.#promptMs = 2 * silenceMs;
    this.#pool = new pg.Pool({
      ...clientConfig(url, caPath),
      max: 2 * copyConnections + 6,
      connectionTimeoutMillis: this.#promptMs,
      // By the time that a call is found to be silent, the idle connections that went silent with it are gone.
      idleTimeoutMillis: silenceMs,
      allowExitOnIdle: true,
      stream: () => {
        const socket = new Socket().once("close", () => this.#sockets.delete(socket));
        this.#sockets.add(socket);
        return socket;
      },
    });
    // The pool drops a connection that dies while idle. A busy one reports through its query.
    this.#pool.on("error", () => {});
    this.#pool.on("connect", (client) => {
      const { stream } = client.on("error", () => {}).connection;
      // pg would keep the socket until the server answers its goodbye.
      stream.once("finish", () => stream.destroy());
    });
  }

  /** A connection that saw an error is closed, which also ends any transaction or COPY on it. */
  async session<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const client = await this.#pool.connect().catch((error: unknown) => Promise.reject(postgresError(error)));
    try {
      const backend = await this.#setUpOnce(client).catch((error: unknown) => Promise.reject(postgresError(error)));
      const session = new Session(client, backend);
      using _watch = watchSilence(session, this.#look, this.#silenceMs);
      const result = await work(session);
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
      const gaveWay = watchLocks(session, this.#look, done.signal);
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

  /** It waits for nothing. Calls that are under way fail, and so do later ones. */
  async close(): Promise<void> {
    if (!this.#pool.ending) void this.#pool.end();
    for (const socket of this.#sockets) socket.destroy();
  }

  readonly #look: Look = async <Row>(sql: string, values: unknown[]) => {
    const client = await this.#pool.connect().catch((error: unknown) => error as Error);
    if (client instanceof Error) return client instanceof pg.DatabaseError ? "unknown" : "unreachable";
    try {
      await this.#setUpOnce(client);
      const { rows } = await this.#promptly(client, client.query(sql, values));
      client.release();
      return rows as Row[];
    } catch {
      client.release(true);
      return "unknown";
    }
  };

  /** Cuts the connection if `work` on it takes too long. */
  async #promptly<T>(client: pg.PoolClient, work: Promise<T>): Promise<T> {
    const cut = (): void => void client.connection.stream.destroy(new Error(`no answer in ${this.#promptMs / 1000} s`));
    using _timer = setTimeout(cut, this.#promptMs);
    return await work;
  }

  async #setUpOnce(client: pg.PoolClient): Promise<Backend> {
    const known = this.#backends.get(client);
    if (known) return known;
    const identity = await this.#promptly(client, identify(client));
    // This comes first: behind a transaction pooler, our settings would stick to the application's connections.
    if (!this.#direct) await this.#refusePooler(client, identity.pid);
    const backend = await this.#promptly(client, setUp(client, identity));
    this.#backends.set(client, backend);
    return backend;
  }

  /** Any proxy announces a process id of its own. Only a transaction pooler lends our idle backend to another client. */
  async #refusePooler(client: pg.PoolClient, pid: number): Promise<void> {
    if (pid !== (client as { processID?: number }).processID) {
      const other = await this.#pool.connect();
      const pidOf = async (one: pg.PoolClient): Promise<number> => (await this.#promptly(one, identify(one))).pid;
      try {
        if ((await pidOf(other)) === pid || (await pidOf(client)) !== pid)
          throw new WalhouseError("POSTGRES_POOLER", "WALHOUSE_POSTGRES_URL leads to a transaction pooler");
      } finally {
        other.release(true);
      }
    }
    this.#direct = true;
  }
}

const LOCK_NOT_AVAILABLE = "55P03";

/** For work that locks many tables in turn. Once a wait for one has timed out, the others are not waited for. */
export class LockBudget {
  readonly #source: Source;
  #spent = false;

  constructor(source: Source) {
    this.#source = source;
  }

  session<T>(work: (session: Session) => Promise<T>): Promise<T> {
    return this.#source.yielding((session) =>
      session.with(this.#spent ? { lock_timeout: 1 } : {}, () =>
        work(session).catch((error: unknown) => {
          this.#spent ||= error instanceof PostgresError && error.state === LOCK_NOT_AVAILABLE;
          throw error;
        }),
      ),
    );
  }
}
