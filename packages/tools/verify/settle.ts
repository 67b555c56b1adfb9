import type { Sides } from "./buckets.ts";
import type { Checksums, RowState } from "./checksums.ts";
import type { FindExpired } from "./expiry.ts";
import { idOf, type KeyId, keyOf } from "./suspects.ts";

const MAX_CATCH_UPS = 3;

/** One key on both sides; a side that lacks the row is undefined. */
export interface Sighting {
  id: KeyId;
  source: RowState | undefined;
  target: RowState | undefined;
}

/** The digest of a key that has several live rows, as when an old place lacks its tombstone. */
export const DUPLICATE = "duplicate";

async function find(side: Checksums, ids: KeyId[], withColumns: boolean): Promise<Map<KeyId, RowState>> {
  const rows = ids.length > 0 ? await side.find(ids.map(keyOf), withColumns) : [];
  const asOne = (all: RowState[]): RowState => {
    const stamps = all.map(({ stamp }) => stamp).sort();
    const first = all[0] as RowState;
    return all.length === 1 ? first : { ...first, digest: DUPLICATE, stamp: stamps.join(), retained: false };
  };
  return new Map([...Map.groupBy(rows, (row) => idOf(row.key))].map(([id, all]) => [id, asOne(all)]));
}

/** ClickHouse is read first; `settle` relies on that order. */
export async function look(sides: Sides, ids: KeyId[], withColumns = false): Promise<Sighting[]> {
  const target = await find(sides.target, ids, withColumns);
  const source = await find(sides.source, ids, withColumns);
  return ids.map((id) => ({ id, source: source.get(id), target: target.get(id) }));
}

export const heldStill = (before: Sighting, after: Sighting): boolean =>
  before.source?.stamp === after.source?.stamp && before.target?.stamp === after.target?.stamp;

const agrees = ({ source, target }: Sighting): boolean => source?.digest === target?.digest;

export interface Settled {
  confirmed: Sighting[];
  unsettled: number;
  /** Rows that only ClickHouse has, or only Postgres, for a good reason. */
  retained: number;
  expired: number;
}

/**
 * Tells real differences from changes in flight. The reads go ClickHouse, Postgres, catch-up, ClickHouse, Postgres.
 * If the Postgres row is the same both times, the second ClickHouse read must show it. An absent row has no xmin and
 * may have come and gone, but then its deletion would have replaced the version that ClickHouse showed first.
 */
export async function settle(
  sides: Sides,
  suspects: KeyId[],
  catchUp: () => Promise<unknown>,
  findExpired: FindExpired,
): Promise<Settled> {
  const confirmed: Sighting[] = [];
  const excused = { retained: 0, expired: 0 };
  const unexcused = async (all: Sighting[]): Promise<Sighting[]> => {
    const expired = await findExpired(all.flatMap(({ id, target }) => (target ? [] : id)));
    const rest = all.filter(({ id }) => !expired.has(id));
    const left = rest.filter(({ source, target }) => source || !target?.retained);
    excused.expired += all.length - rest.length;
    excused.retained += rest.length - left.length;
    return left;
  };
  let open = await unexcused((await look(sides, suspects)).filter((sighting) => !agrees(sighting)));
  for (let round = 0; round < MAX_CATCH_UPS && open.length > 0; round++) {
    await catchUp();
    const earlier = open;
    open = [];
    for (const [i, after] of (
      await look(
        sides,
        earlier.map(({ id }) => id),
      )
    ).entries()) {
      const before = earlier[i]!;
      if (agrees(after) || agrees({ ...after, source: before.source })) continue;
      (heldStill(before, after) ? confirmed : open).push(after);
    }
  }
  return { confirmed: await unexcused(confirmed), unsettled: open.length, ...excused };
}
