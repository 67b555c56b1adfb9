// Tells a row that is wrong from one whose change is in flight.
//
// The reads go ClickHouse, Postgres, a wait for the stream, ClickHouse, Postgres. If the Postgres row is the same both
// times, the second ClickHouse read must show it. An absent row has no xmin and may have come and gone, but then its
// deletion would have replaced the version that ClickHouse showed first.

import * as z from "zod/mini";
import { flag } from "../../../common/stored.ts";
import { keyColumns, type Layout, liveColumns } from "../../../engine/table/layout.ts";
import type { Comparison } from "./comparison.ts";
import { idOf, inGroups, type KeyId, keyOf, type Mark, type RowState, type Side } from "./sides.ts";

const MOST_LOOKS = 4;

const seen = z.optional(z.object({ digest: z.string(), stamp: z.string(), retained: z.optional(z.boolean()) }));

/** One key on both sides. A side that lacks the row is undefined. */
export const storedSighting = z.object({
  id: z.string(),
  source: seen,
  target: seen,
  looks: z.number(),
  repaired: flag,
});
export type Sighting = z.infer<typeof storedSighting>;

/** The digest of a key that has several live rows, as when an old place lacks its tombstone. */
const DUPLICATE = "duplicate";

export async function findRows(side: Side, ids: KeyId[], withColumns = false): Promise<Map<KeyId, RowState>> {
  const found = new Map<KeyId, RowState>();
  for (const some of inGroups(ids, (id) => id.length)) {
    const rows = await side.find(some.map(keyOf), withColumns);
    for (const [id, all] of Map.groupBy(rows, (row) => idOf(row.key))) {
      const first = all[0] as RowState;
      const stamp = all
        .map((row) => row.stamp)
        .sort()
        .join();
      found.set(id, all.length === 1 ? first : { ...first, digest: DUPLICATE, stamp, retained: false });
    }
  }
  return found;
}

const brief = (row: RowState | undefined): Sighting["source"] =>
  row && { digest: row.digest, stamp: row.stamp, ...(row.retained && { retained: true }) };

export async function look({ source, target }: Comparison, ids: KeyId[]): Promise<Sighting[]> {
  const inTarget = await findRows(target, ids);
  const inSource = await findRows(source, ids);
  return ids.map((id) => ({ id, source: brief(inSource.get(id)), target: brief(inTarget.get(id)), looks: 1 }));
}

export const agrees = ({ source, target }: Sighting): boolean => source?.digest === target?.digest;

/** Whether its row in Postgres is out of scope. A stamp there is a transaction id, in 32 bits. */
export const isWrittenBetween = ({ source }: Sighting, mark: Mark, now: Mark): boolean =>
  source !== undefined && (Number(source.stamp) - mark.xid) >>> 0 < now.xid - mark.xid;

/** What a second look, taken once the stream has passed the first, says of a key. */
export function verdictOnKey(before: Sighting, after: Sighting): "equal" | "wrong" | "open" | "unsettled" {
  if (agrees(after) || agrees({ ...after, source: before.source })) return "equal";
  if (before.source?.stamp === after.source?.stamp && before.target?.stamp === after.target?.stamp) return "wrong";
  return before.looks + 1 < MOST_LOOKS ? "open" : "unsettled";
}

export interface Excused {
  left: Sighting[];
  /** The rows that only ClickHouse has, or only Postgres, for a good reason. */
  retained: number;
  expired: number;
}

export async function excuse({ findExpired }: Comparison, all: Sighting[]): Promise<Excused> {
  const expired = await findExpired(all.flatMap(({ id, target }) => (target ? [] : id)));
  const rest = all.filter(({ id }) => !expired.has(id));
  const left = rest.filter(({ source, target }) => source || !target?.retained);
  return { left, retained: rest.length - left.length, expired: all.length - rest.length };
}

export interface Difference {
  /** Empty for a table with no key, whose rows cannot be named. `rows` is then how many are missing or extra. */
  key: string[];
  rows?: number;
  /** What is wrong with ClickHouse. */
  kind: "missing" | "extra" | "duplicate" | "different";
  columns?: string[];
}

/** Floats are compared by their bits, but shown as numbers. */
const readableKey = (id: KeyId, layout: Layout): string[] =>
  keyOf(id).map((text, i) =>
    keyColumns(layout)[i]?.target.startsWith("Float") && /^[\da-f]{16}$/.test(text)
      ? String(Buffer.from(text, "hex").readDoubleBE())
      : text,
  );

export async function describeWrong({ source, target, layout }: Comparison, wrong: Sighting[]): Promise<Difference[]> {
  const ids = wrong.flatMap((each) => (each.source && each.target ? each.id : []));
  const inTarget = await findRows(target, ids, true);
  const inSource = await findRows(source, ids, true);
  const names = liveColumns(layout).map((column) => column.name);
  return wrong.map((sighting): Difference => {
    const key = readableKey(sighting.id, layout);
    if (!sighting.target) return { key, kind: "missing" };
    if (!sighting.source) return { key, kind: "extra" };
    if (sighting.target.digest === DUPLICATE) return { key, kind: "duplicate" };
    const ours = inSource.get(sighting.id);
    const theirs = inTarget.get(sighting.id);
    if (ours?.stamp !== sighting.source.stamp || theirs?.stamp !== sighting.target.stamp)
      return { key, kind: "different" };
    return { key, kind: "different", columns: names.filter((_, c) => ours.columns[c] !== theirs.columns[c]) };
  });
}
