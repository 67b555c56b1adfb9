import type { DocumentFormat, Parts } from "../core/stored/documents.ts";
import { newId } from "../system/ids.ts";
import { Contents, emptyIndex } from "./contents.ts";
import { headOf, Lease } from "./lease.ts";
import type { Claim, StateStore, StoredDocument } from "./stores.ts";

/** A document at one moment, with the entries that were asked for. */
export interface Snapshot<P extends Parts> {
  head?: P["head"];
  overview?: P["overview"];
  summaries: ReadonlyMap<number, P["summary"]>;
  entries: Map<number, P["entry"]>;
}

/** Chooses entries by their summaries. */
export type Chooser<P extends Parts> = (summaries: Snapshot<P>["summaries"]) => Iterable<number>;

export const allEntries = (summaries: ReadonlyMap<number, unknown>): Iterable<number> => summaries.keys();

/** State with one writer at a time, and any number of readers. Clocks decide only how soon a lease can be taken over. */
export class Document<P extends Parts> {
  readonly #store: StateStore;
  readonly #format: DocumentFormat<P>;
  readonly #contents: Contents<P>;
  readonly #leaseMs: number;

  constructor(store: StateStore, format: DocumentFormat<P>, leaseMs: number) {
    this.#store = store;
    this.#format = format;
    this.#contents = new Contents(store, format);
    this.#leaseMs = leaseMs;
  }

  async head(): Promise<P["head"] | undefined> {
    return headOf(this.#format, await this.#store.read(this.#format.id));
  }

  /** The writer may replace a body while it is being read. One that is missing twice is lost, and is left out. */
  async read(pick: Chooser<P> = () => []): Promise<Snapshot<P>> {
    for (let incomplete: string | undefined; ; ) {
      const document = await this.#store.read(this.#format.id);
      const head = headOf(this.#format, document);
      const index = await this.#contents.index(document);
      const { overview, summaries } = index ?? emptyIndex<P>();
      const wanted = new Set([...pick(summaries)].filter((oid) => summaries.has(oid)));
      const entries = index ? await this.#contents.entries(index, wanted) : new Map();
      if ((index && entries.size === wanted.size) || document?.bodyName === incomplete)
        return { head, overview, summaries, entries };
      incomplete = document?.bodyName;
    }
  }

  /** Runs `work` under the lease, or returns "busy" if another worker has it. */
  hold<T>(work: (lease: Lease<P>) => Promise<T>): Promise<T | "busy"> {
    const [store, format, contents] = [this.#store, this.#format, this.#contents];
    return this.lock(async (claim, document) => work(await Lease.open({ store, format, contents, claim, document })));
  }

  /** Keeps all other writers out, without reading the document. */
  async lock<T>(work: (claim: () => Claim, document: StoredDocument | undefined) => Promise<T>): Promise<T | "busy"> {
    const [store, { id }, holder] = [this.#store, this.#format, newId()];
    const claim = (): Claim => ({ holder, untilMs: Date.now() + this.#leaseMs });
    const acquired = await store.acquire(id, claim(), Date.now());
    if (acquired === "busy") return acquired;
    // If a renewal or the release fails, the lease lapses, and the next save finds out.
    const renewal = setInterval(() => void store.renew(id, claim()).catch(() => {}), this.#leaseMs / 3);
    try {
      return await work(claim, acquired.document);
    } finally {
      clearInterval(renewal);
      await store.release(id, holder).catch(() => {});
    }
  }
}
