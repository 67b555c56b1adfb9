import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import * as z from "zod/mini";
import { newId } from "../common/ids.ts";
import type { DocumentFormat, Parts } from "./formats/documents.ts";
import { decode, encode } from "./formats/schema.ts";
import { ITEM_BYTES, type StateStore, type StoredDocument } from "./stores.ts";

/** One version of a document's contents. It never changes. */
export interface Index<P extends Parts> {
  /** The name of its own body. It is empty until a first save, and for one that was converted from format 1. */
  name: string;
  overview?: P["overview"];
  summaries: ReadonlyMap<number, P["summary"]>;
  /** By OID, the name of each entry's body. */
  entryNames: ReadonlyMap<number, string>;
  /** The entries of format 1, which have no bodies of their own until the next save. */
  converted: ReadonlyMap<number, P["entry"]>;
}

export interface DocumentChanges<P extends Parts> {
  overview: P["overview"];
  /** By OID. Undefined deletes an entry. */
  entries: ReadonlyMap<number, P["entry"] | undefined>;
}

export const emptyIndex = <P extends Parts>(): Index<P> => ({
  name: "",
  summaries: new Map(),
  entryNames: new Map(),
  converted: new Map(),
});

const indexSchema = <P extends Parts>({ overview, summary }: DocumentFormat<P>) =>
  z.object({ overview, entries: z.array(z.object({ oid: z.number(), name: z.string(), summary })) });

/**
 * What a document holds beside its head: one body for each table, and an index that names them. A change writes new
 * bodies for the tables that it concerns and a new index, and takes effect when the head points to that index.
 */
export class Contents<P extends Parts> {
  readonly #format: DocumentFormat<P>;
  readonly #indexSchema: ReturnType<typeof indexSchema<P>>;
  readonly #bodies: Bodies;
  #lastIndex: { bodyName: string; index: Index<P> } | undefined;
  /** By OID, the version of each entry that was last read or written. */
  readonly #lastEntries = new Map<number, { name: string; entry: P["entry"] }>();

  constructor(store: StateStore, format: DocumentFormat<P>) {
    this.#format = format;
    this.#indexSchema = indexSchema(format);
    this.#bodies = new Bodies(store, format.id);
  }

  /** Undefined if the document names an index that is gone. */
  async index(document: StoredDocument | undefined): Promise<Index<P> | undefined> {
    if (!document?.bodyName) return emptyIndex();
    const { bodyName, format } = document;
    if (this.#lastIndex?.bodyName === bodyName) return this.#lastIndex.index;
    const text = (await this.#bodies.read([bodyName])).get(bodyName);
    if (text === undefined) return undefined;
    const index = format === 1 ? this.#convert(text) : this.#parse(bodyName, text);
    this.#lastIndex = { bodyName, index };
    return index;
  }

  /** By OID. It leaves out those that the index does not have, and those whose bodies are gone. */
  async entries({ entryNames, converted }: Index<P>, oids: Iterable<number>): Promise<Map<number, P["entry"]>> {
    const found = new Map<number, P["entry"]>();
    const unread = new Map<string, number>();
    for (const oid of oids) {
      const [name, last] = [entryNames.get(oid), this.#lastEntries.get(oid)];
      const entry = last && last.name === name ? last.entry : converted.get(oid);
      if (entry) found.set(oid, entry);
      else if (name) unread.set(name, oid);
    }
    for (const [name, text] of await this.#bodies.read([...unread.keys()])) {
      const entry = decode(this.#format.entry, text);
      this.#lastEntries.set(entry.oid, { name, entry });
      found.set(entry.oid, entry);
    }
    return found;
  }

  /** Writes the version that follows `old`. `replaced` names the entries' bodies that it no longer needs. */
  async write(
    old: Index<P>,
    { overview, entries }: DocumentChanges<P>,
  ): Promise<{ index: Index<P>; replaced: string[] }> {
    const changed = new Map([...old.converted, ...entries]);
    const kept = [...changed.values()].filter((entry) => entry !== undefined);
    const names = await this.#bodies.write(kept.map((entry) => encode(this.#format.entry, entry)));
    const [summaries, entryNames] = [new Map(old.summaries), new Map(old.entryNames)];
    for (const oid of changed.keys()) for (const map of [summaries, entryNames, this.#lastEntries]) map.delete(oid);
    for (const [place, entry] of kept.entries()) {
      const name = names[place] as string;
      summaries.set(entry.oid, this.#format.summarize(entry));
      entryNames.set(entry.oid, name);
      this.#lastEntries.set(entry.oid, { name, entry });
    }
    const rows = [...summaries].map(([oid, summary]) => ({ oid, name: entryNames.get(oid), summary }));
    const [name = ""] = await this.#bodies.write([encode<unknown>(this.#indexSchema, { overview, entries: rows })]);
    const index = { name, overview, summaries, entryNames, converted: new Map() };
    this.#lastIndex = { bodyName: name, index };
    return { index, replaced: [...changed.keys()].flatMap((oid) => old.entryNames.get(oid) ?? []) };
  }

  delete(names: string[]): Promise<void> {
    return this.#bodies.delete(names);
  }

  #parse(name: string, text: string): Index<P> {
    type Stored = { overview: P["overview"]; entries: { oid: number; name: string; summary: P["summary"] }[] };
    const { overview, entries } = decode(this.#indexSchema, text) as Stored;
    return {
      name,
      overview,
      summaries: new Map(entries.map((row) => [row.oid, row.summary])),
      entryNames: new Map(entries.map((row) => [row.oid, row.name])),
      converted: new Map(),
    };
  }

  #convert(text: string): Index<P> {
    const { overview, entries } = this.#format.upgradeBody(text);
    return {
      ...emptyIndex(),
      overview,
      summaries: new Map(entries.map((entry) => [entry.oid, this.#format.summarize(entry)])),
      converted: new Map(entries.map((entry) => [entry.oid, entry])),
    };
  }
}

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
