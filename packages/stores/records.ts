import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import type * as z from "zod/mini";
import { decode, encode } from "../core/stored/schema.ts";
import type { StateStore } from "./stores.ts";

/** Small values of one kind, an item each. They have no fence, so a late write may bring back an older value. */
export class Records<Key extends string | number, Value> {
  readonly #store: StateStore;
  readonly #prefix: string;
  readonly #schema: z.ZodMiniType<Value>;

  constructor(store: StateStore, prefix: string, schema: z.ZodMiniType<Value>) {
    this.#store = store;
    this.#prefix = prefix;
    this.#schema = schema;
  }

  /** It leaves out those that do not exist. */
  async read(keys: readonly Key[]): Promise<Map<Key, Value>> {
    const items = await this.#store.getItems(keys.map((key) => this.#id(key)));
    return new Map(
      keys.flatMap((key) => {
        const bytes = items.get(this.#id(key));
        return bytes ? [[key, decode(this.#schema, zstdDecompressSync(bytes).toString())]] : [];
      }),
    );
  }

  write(values: Iterable<[Key, Value]>): Promise<void> {
    return this.#store.putItems(
      new Map([...values].map(([key, value]) => [this.#id(key), zstdCompressSync(encode(this.#schema, value))])),
    );
  }

  delete(keys: Key[]): Promise<void> {
    return this.#store.delete(keys.map((key) => this.#id(key)));
  }

  #id(key: Key): string {
    return `${this.#prefix}#${key}`;
  }
}
