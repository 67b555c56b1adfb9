import type pg from "pg";

const FILES = "SELECT oid, relfilenode AS file FROM pg_class WHERE relkind = 'r' AND oid >= 16384";

/** The shadow has no rows by which to tell a rewrite that keeps them from one that does not. The statement tells. */
export class FileWatch {
  /** The tables that have got a new file from a statement other than VACUUM or CLUSTER. */
  readonly replaced = new Set<number>();
  readonly #client: pg.Client;
  #files = new Map<number, number>();

  constructor(client: pg.Client) {
    this.#client = client;
  }

  /** Looks at the files, and says whether all that ran since the last look keeps the rows. */
  async look(keptRows: boolean): Promise<void> {
    const { rows } = await this.#client.query<{ oid: number; file: number }>(FILES);
    for (const { oid, file } of rows) if (!keptRows && this.#files.get(oid) !== file) this.replaced.add(oid);
    this.#files = new Map(rows.map(({ oid, file }) => [oid, file]));
  }
}
