import * as z from "zod/mini";
import { parseStored, printStored, validate } from "../common/stored.ts";
import { Bodies } from "./bodies.ts";
import { type MigratedEntry, migrateContents, STATE_FORMAT } from "./migrations/migrate.ts";
import type { StateStore, StoredDocument } from "./stores.ts";

/** The types of a document's parts. */
export interface Parts {
  /** Small, and saved often. */
  head: object;
  /** What holds for all its tables. */
  overview: object;
  /** One for each table, by OID. */
  entry: { oid: number };
  /** What the index says of each entry. */
  summary: object;
}

export type DocumentFormat<P extends Parts> = { [Part in keyof Parts]: z.ZodMiniType<P[Part]> } & {
  id: string;
  summarize(entry: P["entry"]): P["summary"];
};

/** One version of a document's contents. It never changes. */
export interface Index<P extends Parts> {
  /** The name of its own body. It is empty until a first save, and for one that was migrated. */
  name: string;
  overview?: P["overview"];
  summaries: ReadonlyMap<number, P["summary"]>;
  /** By OID, the name of each entry's body. */
  entryNames: ReadonlyMap<number, string>;
  /** The entries that were migrated, whose bodies are of an earlier format until the next save. */
  migrated: ReadonlyMap<number, P["entry"]>;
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
  migrated: new Map(),
});

const indexSchema = <P extends Parts>({ overview, summary }: DocumentFormat<P>) =>
  z.object({ overview, entries: z.array(z.object({ oid: z.number(), name: z.string(), summary })) });

/**
 * What a document holds beside its head: one body for each table, and an index that names them. A change writes new
 * bodies for the tables that it concerns and a new index, and takes effect when the head points to that index.
 */
export class Contents<P extends Parts> {
  readonly #store: StateStore;
  readonly #format: DocumentFormat<P>;
  readonly #indexSchema: ReturnType<typeof indexSchema<P>>;
  readonly #bodies: Bodies;
  #lastIndex: { bodyName: string; index: Index<P> } | undefined;
  /** By OID, the version of each entry that was last read or written. */
  readonly #lastEntries = new Map<number, { name: string; entry: P["entry"] }>();

  constructor(store: StateStore, format: DocumentFormat<P>) {
    this.#store = store;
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
    const index = format < STATE_FORMAT ? await this.#migrate(document, text) : this.#parse(bodyName, text);
    this.#lastIndex = { bodyName, index };
    return index;
  }

  /** By OID. It leaves out those that the index does not have, and those whose bodies are gone. */
  async entries({ entryNames, migrated }: Index<P>, oids: Iterable<number>): Promise<Map<number, P["entry"]>> {
    const found = new Map<number, P["entry"]>();
    const unread = new Map<string, number>();
    for (const oid of oids) {
      const name = entryNames.get(oid);
      const last = this.#lastEntries.get(oid);
      const entry = last && last.name === name ? last.entry : migrated.get(oid);
      if (entry) found.set(oid, entry);
      else if (name) unread.set(name, oid);
    }
    for (const [name, text] of await this.#bodies.read([...unread.keys()])) {
      const entry = parseStored(this.#format.entry, text);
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
    const changed = new Map([...old.migrated, ...entries]);
    const kept = [...changed.values()].filter((entry) => entry !== undefined);
    const names = await this.#bodies.write(kept.map((entry) => printStored(this.#format.entry, entry)));
    const summaries = new Map(old.summaries);
    const entryNames = new Map(old.entryNames);
    for (const oid of changed.keys()) for (const map of [summaries, entryNames, this.#lastEntries]) map.delete(oid);
    for (const [place, entry] of kept.entries()) {
      const name = names[place] as string;
      summaries.set(entry.oid, this.#format.summarize(entry));
      entryNames.set(entry.oid, name);
      this.#lastEntries.set(entry.oid, { name, entry });
    }
    const rows = [...summaries].map(([oid, summary]) => ({ oid, name: entryNames.get(oid), summary }));
    const [name = ""] = await this.#bodies.write([
      printStored<unknown>(this.#indexSchema, { overview, entries: rows }),
    ]);
    const index = { name, overview, summaries, entryNames, migrated: new Map() };
    this.#lastIndex = { bodyName: name, index };
    return { index, replaced: [...changed.keys()].flatMap((oid) => old.entryNames.get(oid) ?? []) };
  }

  delete(names: string[]): Promise<void> {
    return this.#bodies.delete(names);
  }

  #parse(name: string, text: string): Index<P> {
    type Stored = { overview: P["overview"]; entries: { oid: number; name: string; summary: P["summary"] }[] };
    const { overview, entries } = parseStored(this.#indexSchema, text) as Stored;
    return {
      name,
      overview,
      summaries: new Map(entries.map((row) => [row.oid, row.summary])),
      entryNames: new Map(entries.map((row) => [row.oid, row.name])),
      migrated: new Map(),
    };
  }

  async #migrate(document: StoredDocument, text: string): Promise<Index<P>> {
    const format = this.#format;
    const { overview, entries } = await migrateContents(this.#store, format.id, document.format, text);
    const migrated = new Map(
      entries.flatMap(({ oid, entry }) => (entry ? [[oid, validate(format.entry, entry)]] : [])),
    );
    const summaryOf = ({ oid, summary }: MigratedEntry): P["summary"] =>
      migrated.has(oid) ? format.summarize(migrated.get(oid) as P["entry"]) : validate(format.summary, summary);
    return {
      name: "",
      overview: validate(format.overview, overview),
      summaries: new Map(entries.map((each) => [each.oid, summaryOf(each)])),
      entryNames: new Map(entries.flatMap(({ oid, name }) => (name ? [[oid, name]] : []))),
      migrated,
    };
  }
}
