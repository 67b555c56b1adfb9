import pg from "pg";
import { free } from "../../common/bytes.ts";
import type { TableName } from "../../settings/table-names.ts";
import { CopyFrames, type RowHandler } from "./copy-frames.ts";
import { postgresError } from "./errors.ts";

export const { escapeIdentifier: quoteName, escapeLiteral: quoteText } = pg;
export const quoteTable = ({ schema, name }: TableName): string => `${quoteName(schema)}.${quoteName(name)}`;

/** One connection. */
export class Session {
  /** Its process id on the server. */
  readonly backend: number;
  readonly #client: pg.PoolClient;

  constructor(client: pg.PoolClient, backend: number) {
    this.backend = backend;
    this.#client = client;
  }

  async query<Row>(sql: string, values?: unknown[]): Promise<Row[]> {
    try {
      return (await this.#client.query(sql, values)).rows as Row[];
    } catch (error) {
      throw postgresError(error);
    }
  }

  /** Cuts the connection, which fails whatever runs on it. */
  abandon(): void {
    this.#client.connection.stream.destroy();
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
        } else if (chunk.length === chunk.buffer.byteLength) free([chunk]);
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
    return promise;
  }
}
