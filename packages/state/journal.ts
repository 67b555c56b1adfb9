// What a pipe notes down for those who watch it. Replication reads none of it, so a record that is damaged counts as
// missing, and one that cannot be written is not worth failing for.

import * as z from "zod/mini";
import { WalhouseError } from "../common/errors.ts";
import { strings } from "../common/stored.ts";
import { Records, WORKERS } from "./pipe-state.ts";
import type { StateStore } from "./stores.ts";

/** How things went over a stretch of time: the highest lag and slot size that were seen, and the rows written. */
const sample = z.object({
  fromMs: z.number(),
  toMs: z.number(),
  lagSeconds: z.optional(z.number()),
  slotBytes: z.optional(z.number()),
  rows: z.number(),
});
export type Sample = z.infer<typeof sample>;

export const JOURNAL = {
  /** When a `run` was last alive. */
  heartbeat: z.object({ atMs: z.number() }),
  /** The last time that changes were missed. */
  gap: z.object({ atMs: z.number(), cause: z.string() }),
  /** The health rules whose failure a webhook has been told of. */
  alerts: strings,
  /** One writer's samples of one hour. */
  samples: z.array(sample),
};
type Kind = keyof typeof JOURNAL;
type Entry<K extends Kind> = z.infer<(typeof JOURNAL)[K]>;

/** Each has records of its own, so that none overwrites another's. */
const SAMPLERS = [...WORKERS, "run"] as const;
export type Sampler = (typeof SAMPLERS)[number];

const HOUR_MS = 3_600_000;
/** The records are used in a ring: a day, and the hour that has begun. */
const HOURS = 25;

const hourOf = (timeMs: number): number => Math.floor(timeMs / HOUR_MS);

const highest = (a?: number, b?: number): number | undefined => (a === undefined || (b ?? a) > a ? b : a);

/** Samples that end within the same `grainMs` become one, which bounds the size of an hour's record. */
function withSample(earlier: Sample[], next: Sample, grainMs: number): Sample[] {
  const ofHour = earlier.filter(({ toMs }) => hourOf(toMs) === hourOf(next.toMs));
  const twin = ofHour.find(({ toMs }) => Math.floor(toMs / grainMs) === Math.floor(next.toMs / grainMs));
  if (!twin) return [...ofHour, next];
  return ofHour.with(ofHour.indexOf(twin), {
    fromMs: Math.min(twin.fromMs, next.fromMs),
    toMs: Math.max(twin.toMs, next.toMs),
    lagSeconds: highest(twin.lagSeconds, next.lagSeconds),
    slotBytes: highest(twin.slotBytes, next.slotBytes),
    rows: twin.rows + next.rows,
  });
}

export class Journal {
  readonly #store: StateStore;

  constructor(store: StateStore) {
    this.#store = store;
  }

  async read<K extends Kind>(kind: K, key = "last"): Promise<Entry<K> | undefined> {
    return (await this.#readAll(kind, [key]))[0];
  }

  /** It never fails. */
  write<K extends Kind>(kind: K, value: Entry<K>, key = "last"): Promise<void> {
    return Promise.try(() => this.#records(kind).write([[key, value]])).catch(() => {});
  }

  /** It never fails. */
  async addSample(sampler: Sampler, next: Sample, grainMs: number): Promise<void> {
    const key = `${sampler}#${hourOf(next.toMs) % HOURS}`;
    await this.read("samples", key).then(
      (earlier = []) => this.write("samples", withSample(earlier, next, grainMs), key),
      () => {},
    );
  }

  /** In no order. It reaches back a day at most. */
  async samples(fromMs: number, toMs: number): Promise<Sample[]> {
    const count = Math.min(HOURS, hourOf(toMs) - hourOf(fromMs) + 1);
    const hours = Array.from({ length: count }, (_, ago) => (hourOf(toMs) - ago) % HOURS);
    const keys = SAMPLERS.flatMap((sampler) => hours.map((hour) => `${sampler}#${hour}`));
    return (await this.#readAll("samples", keys)).flat().filter((each) => each.toMs >= fromMs);
  }

  async #readAll<K extends Kind>(kind: K, keys: string[]): Promise<Entry<K>[]> {
    try {
      return [...(await this.#records(kind).read(keys)).values()];
    } catch (error) {
      if (error instanceof WalhouseError && error.code !== "STATE_DAMAGED") throw error;
      return keys.length > 1 ? (await Promise.all(keys.map((key) => this.#readAll(kind, [key])))).flat() : [];
    }
  }

  #records<K extends Kind>(kind: K): Records<string, Entry<K>> {
    return new Records(this.#store, kind, JOURNAL[kind] as unknown as z.ZodMiniType<Entry<K>>);
  }
}
