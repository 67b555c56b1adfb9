import type { Socket } from "node:net";
import pg from "pg";
import { free } from "../../common/bytes.ts";
import type { WalhouseError } from "../../common/errors.ts";
import type { TableName } from "../../settings/table-names.ts";
import { CopyFrames, type RowHandler } from "./copy-frames.ts";
import { postgresError } from "./errors.ts";
import { type Backend, PINNED, type SessionSettings, setSql, USERS_MEANING_SQL } from "./set-up.ts";

export const { escapeIdentifier: quoteName, escapeLiteral: quoteText } = pg;
export const quoteTable = ({ schema, name }: TableName): string => `${quoteName(schema)}.${quoteName(name)}`;

/** One connection. */
export class Session {
  readonly backend: Backend;
  readonly #client: pg.PoolClient;
  #settings = PINNED;
  #callsBegun = 0;
  #callsOpen = 0;

  constructor(client: pg.PoolClient, backend: Backend) {
    this.backend = backend;
    this.#client = client;
  }

  /** The number of the call that waits for the server. A COPY that waits for our own handler of its rows does not. */
  get waitingCall(): number | undefined {
    return this.#callsOpen > 0 && !this.#client.connection.stream.isPaused() ? this.#callsBegun : undefined;
  }

  get bytesRead(): number {
    return (this.#client.connection.stream as Socket).bytesRead;
  }

  /** How long the server gives a statement now. */
  get timeoutMs(): number {
    return Number(this.#settings.statement_timeout);
  }

  async query<Row>(sql: string, values?: unknown[]): Promise<Row[]> {
    try {
      return (await this.#call(this.#client.query(sql, values))).rows as Row[];
    } catch (error) {
      throw postgresError(error);
    }
  }

  /** Runs `work` under other settings. If it fails they stay, until the caller rolls back or lets the session end. */
  async with<T>(settings: SessionSettings, work: () => Promise<T>): Promise<T> {
    const names = Object.keys(settings);
    const before = this.#settings;
    if (names.length === 0) return work();
    await this.query(setSql(settings));
    this.#settings = { ...before, ...settings };
    const result = await work().finally(() => {
      this.#settings = before;
    });
    await this.query(setSql(Object.fromEntries(names.map((name) => [name, before[name]]))));
    return result;
  }

  /**
   * For DDL, outside a transaction. It fires the user's event triggers, which were written for the user's settings. So
   * it runs under those, and must name each table with its schema, and no function or operator.
   */
  async define(sql: string): Promise<void> {
    await this.query(`${USERS_MEANING_SQL}; ${sql}`);
  }

  /** Cuts the connection, which fails whatever runs on it. */
  abandon(reason?: WalhouseError): void {
    this.#client.connection.stream.destroy(reason);
  }

  async one<Row>(sql: string, values?: unknown[]): Promise<Row> {
    return (await this.query<Row>(sql, values))[0] as Row;
  }

  /**
   * Runs `COPY … TO STDOUT`, and reads the socket in pg's place while rows come. If `onRow` fails, so does the connection.
   * A handler that keeps rows for later takes the socket's chunks over with `onChunkEnd`.
   */
  copyOut(sql: string, onRow: RowHandler, onChunkEnd: (chunks: Buffer[]) => void = free): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const socket = this.#client.connection.stream;
    const parse = socket.listeners("data")[0] as (chunk: Buffer) => void;
    const fail = (error: unknown): void => {
      reject(error);
      socket.off("data", read).destroy();
    };
    const frames = new CopyFrames(onRow);
    /** Returns whether the socket may flow. */
    function read(chunk: Buffer): boolean {
      try {
        const stop = frames.push(chunk);
        if (stop?.wait) {
          socket.pause();
          stop.wait.then(() => !socket.destroyed && read(stop.rest) && socket.resume(), fail);
          return false;
        }
        if (stop) {
          socket.on("data", parse).off("data", read);
          parse(stop.rest);
        } else if (chunk.length === chunk.buffer.byteLength) onChunkEnd([chunk]);
        return true;
      } catch (error) {
        fail(error);
        return false;
      }
    }
    this.#client.query({
      submit: (connection: pg.Connection) => {
        socket.on("data", read).off("data", parse);
        connection.query(sql);
      },
      handleCopyData: () => fail(postgresError(new Error("Connection terminated, as a message was out of place"))),
      handleCommandComplete: () => {},
      handleReadyForQuery: () => resolve(),
      handleError: (error: unknown) => reject(postgresError(error)),
    } as pg.Submittable);
    return this.#call(promise);
  }

  async #call<T>(answer: Promise<T>): Promise<T> {
    this.#callsBegun++;
    this.#callsOpen++;
    try {
      return await answer;
    } catch (error) {
      await this.#untilReady();
      throw error;
    } finally {
      this.#callsOpen--;
    }
  }

  /** Postgres reports an error first, and frees the call's slot and locks after. Then it says that it is ready, or hangs up. */
  async #untilReady(): Promise<void> {
    const { connection, readyForQuery } = this.#client as pg.PoolClient & { readyForQuery: boolean };
    if (readyForQuery || connection.stream.destroyed) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    connection.once("readyForQuery", resolve).stream.once("close", resolve);
    await promise;
    connection.stream.off("close", resolve);
  }
}
