import { isDeepStrictEqual } from "node:util";
import { WalhouseError } from "../common/errors.ts";
import { newId } from "../common/ids.ts";
import { parseJson, printStored, validate } from "../common/stored.ts";
import { Contents, type DocumentChanges, type DocumentFormat, emptyIndex, type Index, type Parts } from "./contents.ts";
import { migrateHead, STATE_FORMAT } from "./migrations/migrate.ts";
import type { Claim, StateStore, StoredDocument } from "./stores.ts";

/** A document at one moment, with the entries that were asked for. */
export interface DocumentView<P extends Parts> {
  head?: P["head"];
  overview?: P["overview"];
  summaries: ReadonlyMap<number, P["summary"]>;
  entries: Map<number, P["entry"]>;
}

/** Chooses entries by their summaries. */
export type Chooser<P extends Parts> = (summaries: DocumentView<P>["summaries"]) => Iterable<number>;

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
  async read(pick: Chooser<P> = () => []): Promise<DocumentView<P>> {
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
    const store = this.#store;
    const format = this.#format;
    const contents = this.#contents;
    return this.lock(async (claim, document) => work(await Lease.open({ store, format, contents, claim, document })));
  }

  /** Keeps all other writers out, without reading the document. */
  async lock<T>(work: (claim: () => Claim, document: StoredDocument | undefined) => Promise<T>): Promise<T | "busy"> {
    const store = this.#store;
    const { id } = this.#format;
    const holder = newId();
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

function headOf<P extends Parts>(
  format: DocumentFormat<P>,
  document: StoredDocument | undefined,
): P["head"] | undefined {
  return document && validate(format.head, migrateHead(format.id, document.format, parseJson(document.head)));
}

export interface LeaseGrant<P extends Parts> {
  store: StateStore;
  format: DocumentFormat<P>;
  contents: Contents<P>;
  /** The holder's claim, from now on. */
  claim: () => Claim;
  document: StoredDocument | undefined;
}

/** The right to write a document. Every method throws LEASE_LOST if it finds that another worker has taken over. */
export class Lease<P extends Parts> {
  /** As it was when the lease was taken. */
  readonly head: P["head"] | undefined;
  readonly #grant: LeaseGrant<P>;
  #index: Index<P> = emptyIndex();
  #bodyName: string;
  #saves: number;
  #saving: Promise<void> = Promise.resolve();

  private constructor(grant: LeaseGrant<P>) {
    this.head = headOf(grant.format, grant.document);
    this.#grant = grant;
    this.#bodyName = grant.document?.bodyName ?? "";
    this.#saves = grant.document?.saves ?? 0;
  }

  static async open<P extends Parts>(grant: LeaseGrant<P>): Promise<Lease<P>> {
    const lease = new Lease(grant);
    const index = await grant.contents.index(grant.document);
    // A worker that has taken over may have replaced the index, which is not the same as its being lost.
    if (index) lease.#index = index;
    else await lease.confirm();
    // Readers migrate a document each time they open it, until its writer has saved the result.
    if (lease.head && (grant.document?.format ?? STATE_FORMAT) < STATE_FORMAT) await lease.save(lease.head);
    return lease;
  }

  /** As last saved. It is undefined if there never was one, or if it was lost. */
  get overview(): P["overview"] | undefined {
    return this.#index.overview;
  }

  get summaries(): ReadonlyMap<number, P["summary"]> {
    return this.#index.summaries;
  }

  /** Reads entries. `lost` are those that the index has, and whose bodies are gone. */
  async load(oids: Iterable<number>): Promise<{ entries: Map<number, P["entry"]>; lost: number[] }> {
    await this.#saving;
    const wanted = [...oids].filter((oid) => this.summaries.has(oid));
    const entries = await this.#grant.contents.entries(this.#index, wanted);
    const lost = wanted.filter((oid) => !entries.has(oid));
    if (lost.length > 0) await this.confirm();
    return { entries, lost };
  }

  /** Saves all of it or none, in the order of the calls. After one has failed, all later ones do. */
  save(head: P["head"], changes?: DocumentChanges<P>): Promise<void> {
    const text = printStored(this.#grant.format.head, head);
    this.#saving = this.#saving.then(() => this.#write(text, changes));
    return this.#saving;
  }

  /** Returns only if the lease has been ours all along. */
  async confirm(): Promise<void> {
    const { store, format, claim } = this.#grant;
    this.#require(await store.renew(format.id, claim()));
  }

  async #write(head: string, changes: DocumentChanges<P> | undefined): Promise<void> {
    const { store, format, contents, claim } = this.#grant;
    const old = this.#index;
    const { overview = old.overview, entries = new Map() } = changes ?? {};
    const unchanged = old.name !== "" && entries.size === 0 && isDeepStrictEqual(overview, old.overview);
    const { index, replaced } =
      overview && !unchanged ? await contents.write(old, { overview, entries }) : { index: old, replaced: [] };
    const document = { format: STATE_FORMAT, head, bodyName: index.name, saves: ++this.#saves };
    this.#require(await store.commit(format.id, claim(), document));
    const unused = this.#bodyName && this.#bodyName !== index.name ? [this.#bodyName, ...replaced] : replaced;
    [this.#index, this.#bodyName] = [index, index.name];
    await contents.delete(unused);
  }

  #require(held: boolean): void {
    if (!held) throw new WalhouseError("LEASE_LOST", `The ${this.#grant.format.id} lease has passed to another worker`);
  }
}
