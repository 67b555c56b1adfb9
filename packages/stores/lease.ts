import { isDeepStrictEqual } from "node:util";
import { WalhouseError } from "../core/errors.ts";
import { type DocumentFormat, type Parts, STATE_FORMAT } from "../core/stored/documents.ts";
import { decode, encode } from "../core/stored/schema.ts";
import { type Changes, type Contents, emptyIndex, type Index } from "./contents.ts";
import type { Claim, StateStore, StoredDocument } from "./stores.ts";

export function headOf<P extends Parts>(
  format: DocumentFormat<P>,
  document: StoredDocument | undefined,
): P["head"] | undefined {
  if (document && document.format > STATE_FORMAT)
    throw new WalhouseError("FORMAT_UNKNOWN", `The pipe's state has format ${document.format}`);
  return document && decode(format.head, document.head);
}

export interface Grant<P extends Parts> {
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
  readonly #grant: Grant<P>;
  #index: Index<P> = emptyIndex();
  #bodyName: string;
  #saves: number;
  #saving: Promise<void> = Promise.resolve();

  private constructor(grant: Grant<P>) {
    this.head = headOf(grant.format, grant.document);
    this.#grant = grant;
    this.#bodyName = grant.document?.bodyName ?? "";
    this.#saves = grant.document?.saves ?? 0;
  }

  static async open<P extends Parts>(grant: Grant<P>): Promise<Lease<P>> {
    const lease = new Lease(grant);
    const index = await grant.contents.index(grant.document);
    // A worker that has taken over may have replaced the index, which is not the same as its being lost.
    if (index) lease.#index = index;
    else await lease.confirm();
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
  save(head: P["head"], changes?: Changes<P>): Promise<void> {
    const text = encode(this.#grant.format.head, head);
    this.#saving = this.#saving.then(() => this.#write(text, changes));
    return this.#saving;
  }

  /** Returns only if the lease has been ours all along. */
  async confirm(): Promise<void> {
    const { store, format, claim } = this.#grant;
    this.#require(await store.renew(format.id, claim()));
  }

  async #write(head: string, changes: Changes<P> | undefined): Promise<void> {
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
