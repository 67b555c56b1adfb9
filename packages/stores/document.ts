import { WalhouseError } from "../core/errors.ts";
import { newId } from "../core/table/replica.ts";
import type { Item, StateTable } from "./aws/state-table.ts";
import { Bodies } from "./bodies.ts";

const FORMAT = 1;

const number = (value: number): { N: string } => ({ N: String(value) });
const parse = <T>(text: string | undefined): T | undefined => (text ? (JSON.parse(text) as T) : undefined);

function headOf<Head>(item: Item | undefined): Head | undefined {
  const format = Number(item?.stateFormat?.N ?? FORMAT);
  if (format !== FORMAT) throw new WalhouseError("FORMAT_UNKNOWN", `The pipe's state has format ${format}`);
  return parse<Head>(item?.head?.S);
}

export interface Lease<Head, Body> {
  /** As they were when the lease was taken. */
  readonly head: Head | undefined;
  readonly body: Body | undefined;
  /** Writes both at once, in the order of the calls, or throws LEASE_LOST. Without a body, the old one stays. */
  save(head: Head, body?: Body): Promise<void>;
  /** Throws LEASE_LOST unless the lease has been ours all along. */
  confirm(): Promise<void>;
}

/**
 * State with one writer at a time. The lease, a small head and the name of a large body share one item, so a
 * save is atomic and fenced: once another worker has the lease, no write of the old one lands, however late.
 * Clocks decide only how soon a lease can be taken over.
 */
export class Document<Head, Body = never> {
  readonly #table: StateTable;
  readonly #id: string;
  readonly #bodies: Bodies;
  readonly #leaseMs: number;

  constructor(table: StateTable, id: string, leaseMs: number) {
    this.#table = table;
    this.#id = id;
    this.#bodies = new Bodies(table, id);
    this.#leaseMs = leaseMs;
  }

  async head(): Promise<Head | undefined> {
    return headOf<Head>(await this.#table.get(this.#id));
  }

  /** The writer may replace a body while it is being read. One that is missing twice is lost. */
  async read(): Promise<{ head?: Head; body?: Body }> {
    for (let missing: string | undefined; ; ) {
      const item = await this.#table.get(this.#id);
      const [head, name] = [headOf<Head>(item), item?.bodyName?.S];
      const text = name && name !== missing ? await this.#bodies.read(name) : "";
      if (text !== undefined) return { head, body: parse<Body>(text) };
      missing = name;
    }
  }

  /** Runs `work` under the lease, or returns "busy" if another worker has it. */
  async hold<T>(work: (lease: Lease<Head, Body>) => Promise<T>): Promise<T | "busy"> {
    const me = { ":me": { S: newId() } };
    const until = (): Item => ({ ...me, ":until": number(Date.now() + this.#leaseMs) });
    const free = "attribute_not_exists(holder) OR holder = :me OR untilMs < :now";
    const item = await this.#table.update(this.#id, "SET holder = :me, untilMs = :until", free, {
      ...until(),
      ":now": number(Date.now()),
    });
    if (!item) return "busy";
    // If a renewal or the release fails, the lease lapses, and the next save finds out.
    const quietly = (update: string, values: Item): Promise<unknown> =>
      this.#table.update(this.#id, update, "holder = :me", values).catch(() => {});
    const renewal = setInterval(() => void quietly("SET untilMs = :until", until()), this.#leaseMs / 3);
    try {
      return await work(await this.#lease(item, until));
    } finally {
      clearInterval(renewal);
      await quietly("REMOVE holder, untilMs", me);
    }
  }

  async #lease(item: Item, until: () => Item): Promise<Lease<Head, Body>> {
    const firstHead = headOf<Head>(item);
    let name = item.bodyName?.S ?? "";
    let text = name ? await this.#bodies.read(name) : undefined;
    let saves = Number(item.saves?.N ?? 0);
    let queue = Promise.resolve();

    const held = (updated: Item | undefined): void => {
      if (!updated) throw new WalhouseError("LEASE_LOST", `The ${this.#id} lease has passed to another worker`);
    };
    const confirm = async (): Promise<void> =>
      held(await this.#table.update(this.#id, "SET untilMs = :until", "holder = :me", until()));
    // A worker that has taken over may have replaced the body, which is not the same as its being lost.
    if (name && text === undefined) await confirm();
    const write = async (head: string, newText: string | undefined): Promise<void> => {
      const oldName = name;
      if (newText !== undefined && newText !== text) [name, text] = [await this.#bodies.write(newText), newText];
      const saved = await this.#table.update(
        this.#id,
        "SET stateFormat = :format, head = :head, bodyName = :name, saves = :saves, untilMs = :until",
        "holder = :me AND (attribute_not_exists(saves) OR saves <= :saves)",
        {
          ...until(),
          ":format": number(FORMAT),
          ":head": { S: head },
          ":name": { S: name },
          ":saves": number(++saves),
        },
      );
      held(saved);
      if (oldName && oldName !== name) await this.#bodies.delete(oldName);
    };
    const save = (head: Head, body?: Body): Promise<void> => {
      const [headText, bodyText] = [JSON.stringify(head), body && JSON.stringify(body)];
      queue = queue.then(() => write(headText, bodyText));
      return queue;
    };
    return { head: firstHead, body: parse<Body>(text), save, confirm };
  }
}
