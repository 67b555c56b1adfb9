import { newId } from "../../common/ids.ts";
import type { Message, Queue } from "../stores.ts";
import type { Folder } from "./folder.ts";

const FIRST_TEN = "SELECT place, hiddenUntilMs, body FROM messages ORDER BY place LIMIT 10";

/** Messages never expire here. */
export class SqliteQueue implements Queue {
  readonly #folder: Folder;

  constructor(folder: Folder) {
    this.#folder = folder;
  }

  send(body: string): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      this.#folder.requireRoom(body.length);
      sql("INSERT INTO messages (body) VALUES (?)", body);
    });
  }

  receive(hideSeconds: number): Promise<Message[]> {
    return this.#folder.transaction("write", (sql) => {
      const nowMs = Date.now();
      const rows = sql<{ place: number; hiddenUntilMs: number; body: string }>(FIRST_TEN);
      if (rows.some((row) => row.hiddenUntilMs > nowMs)) return [];
      return rows.map(({ place, body }) => {
        const receipt = `${place}-${newId()}`;
        sql(
          "UPDATE messages SET receipt = ?, hiddenUntilMs = ? WHERE place = ?",
          receipt,
          nowMs + hideSeconds * 1000,
          place,
        );
        return { body, receipt };
      });
    });
  }

  delete(messages: Message[]): Promise<void> {
    return this.#byReceipt("DELETE FROM messages", messages);
  }

  hide(messages: Message[], seconds: number): Promise<void> {
    return this.#byReceipt(`UPDATE messages SET hiddenUntilMs = ${Date.now() + seconds * 1000}`, messages);
  }

  depth(): Promise<number> {
    return this.#folder.transaction(
      "read",
      (sql) => sql<{ depth: number }>("SELECT count(*) AS depth FROM messages")[0]?.depth ?? 0,
    );
  }

  #byReceipt(statement: string, messages: Message[]): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      for (const { receipt } of messages)
        sql(`${statement} WHERE place = ? AND receipt = ?`, Number.parseInt(receipt, 10), receipt);
    });
  }
}
