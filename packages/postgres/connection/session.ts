import pg from "pg";
import type { TableName } from "../../core/settings/table-names.ts";
import { free } from "../../core/stream/bytes.ts";
import { CopyFrames } from "./copy-frames.ts";
import { postgresError } from "./errors.ts";

export const { escapeIdentifier: quoteName, escapeLiteral: quoteText } = pg;
export const quoteTable = ({ schema, name }: TableName): string => `${quoteName(schema)}.${quoteName(name)}`;

/** Gets where one row lies, in bytes that are valid during the call only. While a returned promise is pending, reading waits. */
export type RowHandler = (bytes: Buffer, start: number, end: number) => Promise<void> | undefined;

/** One connection. */
export class Session {
  readonly #client: pg.PoolClient;

  constructor(client: pg.PoolClient) {
    this.#client = client;
  }

  async query<Row>(sql: string, values?: unknown[]): Promise<Row[]> {
    try {
      return (await this.#client.query(sql, values)).rows as Row[];
    } catch (error) {
      throw postgresError(error);
    }
  }

  async one<Row>(sql: string, values?: unknown[]): Promise<Row> {
    return (await this.query<Row>(sql, values))[0] as Row;
  }

  /** Runs `COPY … TO STDOUT`, and reads the socket in pg's place while rows come. If `onRow` fails, so does the connection. */
  copyOut(sql: string, onRow: RowHandler): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const socket = this.#client.connection.stream;
    const parse = socket.listeners("data")[0] as (chunk: Buffer) => void;
    const fail = (error: unknown): void => {
      reject(error);
      socket.off("data", read).destroy();
    };
    const waits = new Set<Promise<void>>();
    const frames = new CopyFrames((bytes, start, end) => {
      const wait = onRow(bytes, start, end);
      if (!wait) return;
      waits.add(wait);
      socket.pause();
      wait.then(() => waits.delete(wait) && waits.size === 0 && socket.resume(), fail);
    });
    function read(chunk: Buffer): void {
      try {
        const rest = frames.push(chunk);
        if (rest) {
          socket.on("data", parse).off("data", read);
          parse(rest);
        } else if (chunk.length === chunk.buffer.byteLength) free([chunk]);
      } catch (error) {
        fail(error);
      }
    }
    this.#client.query({
      submit: (connection: pg.Connection) => {
        socket.on("data", read).off("data", parse);
        connection.query(sql);
      },
      handleCopyData: () => fail(postgresError(new Error("Connection terminated, as a message was out of place"))),
      handleCommandComplete: () => {},
      handleReadyForQuery: () => {
        socket.resume();
        resolve();
      },
      handleError: (error: unknown) => reject(postgresError(error)),
    } as pg.Submittable);
    return promise;
  }
}
