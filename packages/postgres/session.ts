import pg from "pg";
import { WalhouseError } from "../core/errors.ts";
import type { TableName } from "../core/table-names.ts";
import { postgresError } from "./errors.ts";

export const { escapeIdentifier: quoteName, escapeLiteral: quoteText } = pg;
export const quoteTable = ({ schema, name }: TableName): string => `${quoteName(schema)}.${quoteName(name)}`;

/** The largest row or change, as Postgres prints it, that the functions can hold. */
export const MAX_ROW_BYTES = 256 * 1024 * 1024;

/** What may be read from the socket past the end of a row. */
const READ_AHEAD_BYTES = 1 << 20;

export const rowTooLarge = (): WalhouseError =>
  new WalhouseError("ROW_TOO_LARGE", `A row is over ${MAX_ROW_BYTES / 2 ** 20} MiB as text`);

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
    // pg holds a row until it is whole, so one that is too large is refused while it arrives.
    let unfinishedBytes = 0;
    const watchSize = ({ length }: Buffer): void => {
      unfinishedBytes += length;
      if (unfinishedBytes > MAX_ROW_BYTES + READ_AHEAD_BYTES) fail(rowTooLarge());
    };
    socket.on("data", watchSize);
    const handleCopyData = ({ chunk }: { chunk: Buffer }): void => {
      unfinishedBytes = 0;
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
    return promise.finally(() => socket.off("data", watchSize));
  }
}
