import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import { newId } from "../core/table/replica.ts";
import type { StateTable } from "./aws/state-table.ts";

/** DynamoDB allows 400 KB in an item. */
const PART_BYTES = 350_000;

/** A body's name ends in the count of its parts. */
const partIds = (name: string): string[] =>
  Array.from({ length: Number(name.split("#").at(-1)) }, (_, part) => `${name}#${part}`);

/** Texts of any size in the state table. Each is written once under a new name, so the last one used can be kept. */
export class Bodies {
  readonly #table: StateTable;
  readonly #prefix: string;
  #last: { name: string; text: string } | undefined;

  constructor(table: StateTable, prefix: string) {
    this.#table = table;
    this.#prefix = prefix;
  }

  async write(text: string): Promise<string> {
    const bytes = zstdCompressSync(text);
    const name = `${this.#prefix}#${newId()}#${Math.ceil(bytes.length / PART_BYTES)}`;
    for (const [part, id] of partIds(name).entries())
      await this.#table.put(id, { bytes: { B: bytes.subarray(part * PART_BYTES, (part + 1) * PART_BYTES) } });
    this.#last = { name, text };
    return name;
  }

  async read(name: string): Promise<string | undefined> {
    if (this.#last?.name === name) return this.#last.text;
    const parts = await Promise.all(partIds(name).map(async (id) => (await this.#table.get(id))?.bytes?.B));
    if (!parts.every((part) => part !== undefined)) return undefined;
    this.#last = { name, text: zstdDecompressSync(Buffer.concat(parts)).toString() };
    return this.#last.text;
  }

  async delete(name: string): Promise<void> {
    for (const id of partIds(name)) await this.#table.delete(id);
  }
}
