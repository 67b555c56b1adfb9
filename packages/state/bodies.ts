import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import { newId } from "../common/ids.ts";
import { ITEM_BYTES, type StateStore } from "./stores.ts";

/** A body's name ends in the count of its parts. */
const partIds = (name: string): string[] =>
  Array.from({ length: Number(name.split("#").at(-1)) }, (_, part) => `${name}#${part}`);

/** Texts of any size, kept as items. Each is written once under a new name, so what was read never goes stale. */
export class Bodies {
  readonly #store: StateStore;
  readonly #prefix: string;

  constructor(store: StateStore, prefix: string) {
    this.#store = store;
    this.#prefix = prefix;
  }

  /** Returns their names, in the same order. */
  async write(texts: string[]): Promise<string[]> {
    const items = new Map<string, Uint8Array>();
    const names = texts.map((text) => {
      const bytes = zstdCompressSync(text);
      const name = `${this.#prefix}#${newId()}#${Math.ceil(bytes.length / ITEM_BYTES)}`;
      for (const [part, id] of partIds(name).entries())
        items.set(id, bytes.subarray(part * ITEM_BYTES, (part + 1) * ITEM_BYTES));
      return name;
    });
    await this.#store.putItems(items);
    return names;
  }

  /** By name. It leaves out those that are gone. */
  async read(names: string[]): Promise<Map<string, string>> {
    const items = await this.#store.getItems(names.flatMap(partIds));
    const texts = new Map<string, string>();
    for (const name of names) {
      const parts = partIds(name).map((id) => items.get(id));
      if (parts.every((part) => part !== undefined))
        texts.set(name, zstdDecompressSync(Buffer.concat(parts)).toString());
    }
    return texts;
  }

  delete(names: string[]): Promise<void> {
    return this.#store.delete(names.flatMap(partIds));
  }
}
