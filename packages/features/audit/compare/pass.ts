// One comparison of a whole table with a key, in steps of about a second. A pass is plain data, so it can be saved
// between any two steps, and go on in another process.
//
// It takes one region after another through these stages, and leaves a region as soon as one shows it equal:
//
//   digest                    one digest on each side, unless proven.ts shows that neither has changed
//   add-target, add-source    each side's rows are added up by bucket
//   list-target, list-source  each side's rows in the buckets that differ are looked up on the other
//
// A region is a range of the key that one statement can read. A table with no such ranges is one large region, which
// each side reads piece by piece in its own order. Keys that do not match become suspects, until `settle` has them.

import * as z from "zod/mini";
import { allEnded } from "../../../common/concurrently.ts";
import { hasCode } from "../../../common/errors.ts";
import { flag } from "../../../common/stored.ts";
import { resize } from "../../../common/throttle.ts";
import type { Layout } from "../../../engine/table/layout.ts";
import { tookTooLong } from "../../../postgres/connection/errors.ts";
import type { Comparison } from "./comparison.ts";
import { type ProvenRange, provenRange, rangeOf, startsAbove, withProven } from "./proven.ts";
import {
  agrees,
  excuse,
  findRows,
  isWrittenBetween,
  look,
  type Sighting,
  storedSighting,
  verdictOnKey,
} from "./settle.ts";
import {
  hasRanges,
  idOf,
  inGroups,
  type Mark,
  type Place,
  type Region,
  type ScanScope,
  type Side,
  storedMark,
  storedPlace,
  storedRegion,
} from "./sides.ts";

const STAGES = ["digest", "add-target", "add-source", "list-target", "list-source", "ended"] as const;

const tally = z.object({
  /** Rows read in Postgres. */
  rows: z.number(),
  /** Rows that were not compared, as they were written after the mark, or at every look. */
  unsettled: z.number(),
  /** Rows that only ClickHouse holds, on purpose. */
  retained: z.number(),
  /** Rows that a TTL has removed from ClickHouse. */
  expired: z.number(),
});
export type Tally = z.infer<typeof tally>;

export const storedPass = z.object({
  mark: storedMark,
  stage: z.enum(STAGES),
  region: storedRegion,
  /** Where the pass ends, once it is known to have several regions. Later keys belong to recent rows. */
  end: z.optional(z.string()),
  /** Set for a large region. */
  large: z.optional(z.object({ from: z.optional(storedPlace) })),
  /** From this pass and the one before it. Without the list, it compares every value. */
  proven: z.optional(z.array(provenRange)),
  /** Rows per step. */
  size: z.number(),
  /** By bucket, Postgres's sum less ClickHouse's, in 64 bits. Zeros are left out. */
  imbalance: z.record(z.number(), z.string()),
  /** Of the regions that are done, and of this one. */
  done: tally,
  doing: tally,
  suspects: z.array(storedSighting),
  /** The source's clock after the last look at a suspect. */
  seenAtMs: z.number(),
  /** Set while it cannot take on more suspects. */
  full: flag,
});
export type Pass = z.infer<typeof storedPass>;

export interface PassLimits {
  firstRows: number;
  mostRows: number;
  mostSuspects: number;
}
export const PASS_LIMITS: PassLimits = { firstRows: 1000, mostRows: 100_000, mostSuspects: 1000 };

/** A range may hold this many times the rows that were asked for. */
const OVERSIZE = 2;

const NOTHING: Tally = { rows: 0, unsettled: 0, retained: 0, expired: 0 };

export const addTallies = (...all: Partial<Tally>[]): Tally =>
  all.reduce<Tally>(
    (sum, { rows = 0, unsettled = 0, retained = 0, expired = 0 }) => ({
      rows: sum.rows + rows,
      unsettled: sum.unsettled + unsettled,
      retained: sum.retained + retained,
      expired: sum.expired + expired,
    }),
    NOTHING,
  );

/** The stream must have passed `mark`. With `within`, it covers only that range. */
export function newPass(layout: Layout, mark: Mark, limits = PASS_LIMITS, within: Region = {}): Pass {
  const begin = hasRanges(layout) ? ({ stage: "digest" } as const) : ({ stage: "add-target", large: {} } as const);
  return {
    ...begin,
    mark,
    region: { after: within.after },
    end: within.upTo,
    size: limits.firstRows,
    imbalance: {},
    done: NOTHING,
    doing: NOTHING,
    suspects: [],
    seenAtMs: 0,
  };
}

export const canAdvance = ({ stage, full }: Pass): boolean => stage !== "ended" && !full;
export const hasEnded = ({ stage, suspects }: Pass): boolean => stage === "ended" && suspects.length === 0;

function nextRegion(pass: Pass): Pass {
  const { upTo } = pass.region;
  return {
    ...pass,
    stage: upTo === undefined || (pass.end !== undefined && BigInt(upTo) >= BigInt(pass.end)) ? "ended" : "digest",
    region: { after: upTo },
    imbalance: {},
    done: addTallies(pass.done, pass.doing),
    doing: NOTHING,
  };
}

function nextPiece(pass: Pass, next: Place | undefined): Pass {
  if (next !== undefined) return { ...pass, large: { from: next } };
  const stage = STAGES[STAGES.indexOf(pass.stage) + 1] as Pass["stage"];
  const isBalanced = stage === "list-target" && Object.keys(pass.imbalance).length === 0;
  const moved = { ...pass, stage, large: pass.large && {} };
  return stage === "ended" || isBalanced ? nextRegion(moved) : moved;
}

/** For a step that is to be taken again, with fewer rows. A range must be cut anew for that. */
function smallerAgain(pass: Pass): Pass {
  const size = resize(pass.size, "failed", pass.size);
  const proven = pass.proven?.filter(({ after }) => after !== pass.region.after);
  return pass.large ? { ...pass, size } : { ...pass, size, proven, stage: "digest", imbalance: {}, doing: NOTHING };
}

const scopeIn = ({ region, mark, large, size }: Pass, now: Mark): ScanScope => ({
  region,
  mark,
  now,
  piece: large && { from: large.from, rows: size },
});

const inOrder = (...values: (string | undefined)[]): string[] =>
  values.filter((value) => value !== undefined).sort((a, b) => (BigInt(a) < BigInt(b) ? -1 : 1));

async function fingerprintsOf(
  { source, target }: Comparison,
  region: Region,
  mostRows: number,
): Promise<ProvenRange | undefined> {
  return rangeOf(region, await allEnded([source.fingerprint(region, mostRows), target.fingerprint(region, mostRows)]));
}

/** A range that has changed on either side is forgotten, and so is compared by the next step. */
async function recheck(comparison: Comparison, pass: Pass, range: ProvenRange): Promise<Pass> {
  const { rows, sums } = (await fingerprintsOf(comparison, range, range.rows + 1)) ?? {};
  if (rows !== range.rows || sums?.join() !== range.sums.join())
    return { ...pass, proven: pass.proven?.filter((other) => other !== range) };
  return nextRegion({ ...pass, region: { after: range.after, upTo: range.upTo }, doing: addTallies({ rows }) });
}

/** ClickHouse finds a cut at little cost. Postgres is asked for one only if it has far more rows there. */
async function digestRegion(comparison: Comparison, pass: Pass, now: Mark): Promise<Pass> {
  const { source, target } = comparison;
  const { after } = pass.region;
  const mostRows = OVERSIZE * pass.size;
  let { end } = pass;
  let [upTo] = inOrder(end, ...startsAbove(pass.proven ?? [], after));
  const farthest = upTo;
  for (const side of [target, source]) {
    const cut = await side.cut(after, pass.size);
    if (cut !== undefined)
      end ??= inOrder(cut, ...(await allEnded([source.cut(after, "last"), target.cut(after, "last")]))).at(-1);
    [upTo] = inOrder(upTo, cut, end);
    const ranged = { ...pass, end, region: { after, upTo } };
    // They come first, so that a change between the two shows the next time.
    const range = pass.proven && upTo !== undefined && (await fingerprintsOf(comparison, ranged.region, mostRows));
    const scope = scopeIn(ranged, now);
    const [ours, theirs] = await allEnded([source.digest(scope, mostRows), target.digest(scope, mostRows)]);
    if (ours.rows === mostRows || theirs.rows === mostRows) continue;
    if (ours.digest !== theirs.digest) return { ...ranged, stage: "add-target" };
    const isWhole = range && ours.recent + theirs.recent === 0;
    const proven = isWhole && pass.proven ? withProven(pass.proven, range) : pass.proven;
    return nextRegion({ ...ranged, proven, doing: addTallies({ rows: ours.rows, unsettled: ours.recent }) });
  }
  // One value of the first column has too many rows, as with a large tenant.
  return { ...pass, end, region: { after, upTo: inOrder(farthest, end)[0] }, stage: "add-target", large: {} };
}

async function addUp(side: Side, pass: Pass, now: Mark): Promise<Pass> {
  const isSource = pass.stage === "add-source";
  const { found, next } = await side.sums(scopeIn(pass, now));
  const imbalance = new Map(Object.entries(pass.imbalance));
  for (const { bucket, sum } of found) {
    const total = BigInt.asIntN(
      64,
      BigInt(imbalance.get(String(bucket)) ?? 0) + (isSource ? BigInt(sum) : -BigInt(sum)),
    );
    if (total === 0n) imbalance.delete(String(bucket));
    else imbalance.set(String(bucket), String(total));
  }
  const counted = isSource ? found.map(({ rows, recent }) => ({ rows, unsettled: recent })) : [];
  return nextPiece(
    { ...pass, imbalance: Object.fromEntries(imbalance), doing: addTallies(pass.doing, ...counted) },
    next,
  );
}

/** With more suspects than it has room for, it takes the same step again once those are settled, and a smaller one. */
async function listSuspects(comparison: Comparison, pass: Pass, now: Mark, limits: PassLimits): Promise<Pass> {
  const { source, target } = comparison;
  const [side, other] = pass.stage === "list-source" ? [source, target] : [target, source];
  const { found, next } = await side.list(scopeIn(pass, now), Object.keys(pass.imbalance).map(Number));
  const suspects = new Map(pass.suspects.map((suspect) => [suspect.id, suspect]));
  const rows = found.map(({ key, digest }) => ({ id: idOf(key), digest }));
  let { doing, seenAtMs } = pass;
  for (const some of inGroups(rows, ({ id }) => id.length)) {
    const others = await findRows(
      other,
      some.map(({ id }) => id),
    );
    const unmatched = some.filter(({ id, digest }) => !suspects.has(id) && others.get(id)?.digest !== digest);
    if (unmatched.length === 0) continue;
    const sightings = await look(comparison, [...new Set(unmatched.map(({ id }) => id))]);
    const after = await comparison.now();
    const differing = sightings.filter((each) => !agrees(each) && !isWrittenBetween(each, pass.mark, after));
    const { left, ...excused } = await excuse(comparison, differing);
    [doing, seenAtMs] = [addTallies(doing, excused), after.timeMs];
    for (const suspect of left) suspects.set(suspect.id, suspect);
    if (suspects.size <= limits.mostSuspects) continue;
    return {
      ...smallerAgain(pass),
      suspects: [...suspects.values()].slice(0, limits.mostSuspects),
      seenAtMs,
      full: true,
    };
  }
  return nextPiece({ ...pass, doing, suspects: [...suspects.values()], seenAtMs }, next);
}

function takeStep(comparison: Comparison, pass: Pass, now: Mark, limits: PassLimits): Promise<Pass> {
  if (pass.stage === "digest") return digestRegion(comparison, pass, now);
  if (pass.stage.startsWith("list")) return listSuspects(comparison, pass, now, limits);
  return addUp(pass.stage === "add-source" ? comparison.source : comparison.target, pass, now);
}

/** Takes one step, and sizes the next by the time that it took. */
export async function advance(comparison: Comparison, pass: Pass, limits = PASS_LIMITS): Promise<Pass> {
  const startMs = performance.now();
  const range = pass.stage === "digest" && pass.proven?.find(({ after }) => after === pass.region.after);
  try {
    if (range) return await recheck(comparison, pass, range);
    const next = await takeStep(comparison, pass, await comparison.now(), limits);
    // `resize` aims at two seconds. A range keeps its size through its stages, so that it grows only once.
    const size = resize(pass.size, 2 * (performance.now() - startMs), limits.mostRows);
    return { ...next, size: next.full || !(next.large || next.stage === "digest") ? Math.min(size, next.size) : size };
  } catch (error) {
    // A proven range is read whole, whatever the size, so giving it up still makes the step smaller.
    if ((pass.size === 1 && !range) || !(tookTooLong(error) || hasCode(error, "CLICKHOUSE_BUSY"))) throw error;
    return smallerAgain(pass);
  }
}

/** Looks at the suspects again. ClickHouse must have all that was committed up to `seenAtMs`. */
export async function settle(comparison: Comparison, pass: Pass): Promise<{ pass: Pass; wrong: Sighting[] }> {
  const later = await look(
    comparison,
    pass.suspects.map(({ id }) => id),
  );
  const judged = pass.suspects.map((before, place) => {
    const after = {
      ...(later[place] as Sighting),
      looks: before.looks + 1,
      ...(before.repaired && { repaired: before.repaired }),
    };
    return { after, verdict: verdictOnKey(before, after) };
  });
  const judgedAs = (wanted: string): Sighting[] =>
    judged.flatMap(({ after, verdict }) => (verdict === wanted ? after : []));
  const { left: wrong, ...excused } = await excuse(comparison, judgedAs("wrong"));
  const done = addTallies(pass.done, excused, { unsettled: judgedAs("unsettled").length });
  const { timeMs: seenAtMs } = await comparison.now();
  return { pass: { ...pass, done, suspects: judgedAs("open"), seenAtMs, full: undefined }, wrong };
}
