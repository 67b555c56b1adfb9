// The audit's pass over a table with a key, run to its end at once. Where the audit would save and come back, this waits.

import { concurrently } from "../../common/concurrently.ts";
import type { Comparison } from "../../features/audit/compare/comparison.ts";
import {
  addTallies,
  advance,
  canAdvance,
  hasEnded,
  newPass,
  PASS_LIMITS,
  type Pass,
  settle,
  type Tally,
} from "../../features/audit/compare/pass.ts";
import { type Difference, describeWrong, type Sighting } from "../../features/audit/compare/settle.ts";
import { hasRanges, type KeyId, type Region } from "../../features/audit/compare/sides.ts";
import { withRepaired } from "../../features/audit/repair.ts";

const LIMITS = { ...PASS_LIMITS, listed: 100 };

/** A table with fewer keys than this between its first and its last is not worth a second connection. */
const LEAST_KEYS_PER_RANGE = 100_000n;

export interface VerifyInput {
  comparison: Comparison;
  /** Resolves once all that was committed before the call is in ClickHouse. */
  catchUp: () => Promise<unknown>;
  /** Called with the number of Postgres rows read so far. */
  progress: (rows: number) => void;
  /** Gets the keys that are wrong, and returns whether they will be repaired. If not, the comparison ends. */
  repair?: (wrong: Sighting[]) => Promise<boolean>;
  /** How many ranges may be read at once. */
  connections?: number;
  limits?: Partial<typeof LIMITS>;
}

export interface Verification extends Tally {
  differences: Difference[];
  /** Whether there are differences beyond those listed. */
  more: boolean;
  /** Columns that were not compared, since they have a TTL of their own. */
  uncompared: string[];
}

/** Divides the key's values evenly. The first range is open below, and the last above. */
async function divideKeys({ layout, target }: Comparison, count: number): Promise<Region[]> {
  const [first, last] =
    count > 1 && hasRanges(layout) ? [await target.cut(undefined, 1), await target.cut(undefined, "last")] : [];
  const width = (BigInt(last ?? 0) - BigInt(first ?? 0)) / BigInt(count);
  if (width < LEAST_KEYS_PER_RANGE) return [{}];
  const cuts = Array.from({ length: count - 1 }, (_, place) => String(BigInt(first ?? 0) + width * BigInt(place + 1)));
  return [undefined, ...cuts].map((after, place) => ({ after, upTo: cuts[place] }));
}

const byKey = new Intl.Collator("en", { numeric: true });

export async function verifyTable(input: VerifyInput): Promise<Verification> {
  const { comparison, catchUp, connections = 1 } = input;
  const limits = { ...LIMITS, ...input.limits };
  const mark = await comparison.now();
  await catchUp();
  const passes = (await divideKeys(comparison, connections)).map((range) =>
    newPass(comparison.layout, mark, limits, range),
  );
  const total = (): Tally => addTallies(...passes.flatMap(({ done, doing }) => [done, doing]));
  const wrong = new Map<KeyId, Sighting>();
  const goesOn = (): boolean => (input.repair ? wrong.size === 0 : wrong.size <= limits.listed);

  while (!passes.every(hasEnded) && goesOn()) {
    await concurrently(passes.keys(), connections, async (place) => {
      for (let pass = passes[place] as Pass; canAdvance(pass); input.progress(total().rows))
        pass = passes[place] = await advance(comparison, pass, limits);
    });
    for (const [place, before] of passes.entries()) {
      if (before.suspects.length === 0 || !goesOn()) continue;
      await catchUp();
      const { pass, wrong: found } = await settle(comparison, before);
      const isRepaired = found.length > 0 && (await input.repair?.(found));
      passes[place] = isRepaired ? withRepaired(pass, found) : pass;
      if (!isRepaired) for (const sighting of found) wrong.set(sighting.id, sighting);
    }
  }

  const listed = [...wrong.values()].sort((a, b) => byKey.compare(a.id, b.id)).slice(0, limits.listed);
  return {
    ...addTallies(total(), { retained: await comparison.target.countApart() }),
    differences: await describeWrong(comparison, listed),
    more: wrong.size > listed.length || !passes.every(hasEnded),
    uncompared: comparison.uncompared,
  };
}
