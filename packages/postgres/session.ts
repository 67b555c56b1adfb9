import pg from "pg";
import type { TableName } from "../core/table-names.ts";
import { postgresError } from "./errors.ts";

export const { escapeIdentifier: quoteName, escapeLiteral: quoteText } = pg;
export const quoteTable = ({ schema, name }: TableName): string => `${quoteName(schema)}.${quoteName(name)}`;

/** Gets one row, whose bytes are valid during the call only. While a returned promise is pending, reading waits. */
export type RowHandler = (row: Buffer) => Promise<void> | undefined;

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

  /** Runs `COPY … TO STDOUT`. Postgres sends each row as one message, so pg's parser does the framing. */
  copyOut(sql: string, onRow: RowHandler): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const socket = this.#client.connection.stream;
    let waits = 0;
    let failed = false;
    const fail = (error: unknown): void => {
      failed = true;
      reject(error);
    };
    const resume = (): void => {
      if (--waits === 0) socket.resume();
    };
    const handleCopyData = ({ chunk }: { chunk: Buffer }): void => {
      try {
        const wait = failed ? undefined : onRow(chunk);
        if (!wait) return;
        waits++;
        socket.pause();
        wait.then(resume, fail);
      } catch (error) {
        fail(error);
      }
    };
    this.#client.query({
      submit: (connection: pg.Connection) => connection.query(sql),
      handleCopyData,
      handleCommandComplete: () => {},
      handleReadyForQuery: () => {
        socket.resume();
        resolve();
      },
      handleError: (error: unknown) => fail(postgresError(error)),
    } as pg.Submittable);
    return promise;
  }
}
