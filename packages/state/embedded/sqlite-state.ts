import type { Claim, StateStore, StoredDocument } from "../stores.ts";
import type { Folder, Sql } from "./folder.ts";

function readDocument(sql: Sql, id: string): StoredDocument | undefined {
  const [row] = sql<StoredDocument>(
    "SELECT format, head, bodyName, saves FROM documents WHERE id = ? AND head IS NOT NULL",
    id,
  );
  return row && { ...row };
}

const LISTED = "(SELECT value FROM json_each(?))";

export class SqliteState implements StateStore {
  readonly #folder: Folder;

  constructor(folder: Folder) {
    this.#folder = folder;
  }

  read(id: string): Promise<StoredDocument | undefined> {
    return this.#folder.transaction("read", (sql) => readDocument(sql, id));
  }

  acquire(id: string, { holder, untilMs }: Claim, nowMs: number): Promise<{ document?: StoredDocument } | "busy"> {
    return this.#folder.transaction("write", (sql) => {
      const taken = sql(
        `INSERT INTO documents (id, holder, untilMs) VALUES (?, ?, ?)
         ON CONFLICT DO UPDATE SET holder = excluded.holder, untilMs = excluded.untilMs
         WHERE holder IS NULL OR holder = excluded.holder OR untilMs < ? RETURNING id`,
        id,
        holder,
        untilMs,
        nowMs,
      );
      return taken.length > 0 ? { document: readDocument(sql, id) } : "busy";
    });
  }

  renew(id: string, { holder, untilMs }: Claim): Promise<boolean> {
    return this.#update("SET untilMs = ? WHERE id = ? AND holder = ?", untilMs, id, holder);
  }

  commit(id: string, { holder, untilMs }: Claim, { format, head, bodyName, saves }: StoredDocument): Promise<boolean> {
    const change =
      "SET format = ?, head = ?, bodyName = ?, saves = ?, untilMs = ? WHERE id = ? AND holder = ? AND saves <= ?";
    return this.#update(change, format, head, bodyName, saves, untilMs, id, holder, saves);
  }

  async release(id: string, holder: string): Promise<void> {
    await this.#update("SET holder = NULL, untilMs = NULL WHERE id = ? AND holder = ?", id, holder);
  }

  getItems(ids: string[]): Promise<Map<string, Uint8Array>> {
    return this.#folder.transaction("read", (sql) => {
      const rows = sql<{ id: string; bytes: Uint8Array }>(
        `SELECT id, bytes FROM items WHERE id IN ${LISTED}`,
        JSON.stringify(ids),
      );
      return new Map(rows.map(({ id, bytes }) => [id, bytes]));
    });
  }

  putItems(items: Map<string, Uint8Array>): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      for (const [id, bytes] of items) sql("INSERT OR REPLACE INTO items VALUES (?, ?)", id, bytes);
    });
  }

  delete(ids: string[]): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      for (const table of ["items", "documents"])
        sql(`DELETE FROM ${table} WHERE id IN ${LISTED}`, JSON.stringify(ids));
    });
  }

  ids(): Promise<string[]> {
    return this.#folder.transaction("read", (sql) =>
      sql<{ id: string }>("SELECT id FROM documents UNION SELECT id FROM items").map(({ id }) => id),
    );
  }

  /** Returns whether the condition held. */
  #update(change: string, ...values: (string | number)[]): Promise<boolean> {
    return this.#folder.transaction(
      "write",
      (sql) => sql(`UPDATE documents ${change} RETURNING id`, ...values).length > 0,
    );
  }
}
