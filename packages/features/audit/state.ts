// The audit's own document in the state: its budget, what it last found of each table, and the passes that are under way.

import * as z from "zod/mini";
import { flag, numbers } from "../../common/stored.ts";
import type { Resources } from "../../engine/resources.ts";
import { storedPosition } from "../../engine/stream/position.ts";
import type { DocumentFormat } from "../../state/contents.ts";
import { Document } from "../../state/document.ts";
import { storedCensus } from "./compare/keyless.ts";
import { canAdvance, storedPass } from "./compare/pass.ts";
import { provenRange } from "./compare/proven.ts";
import { type Mark, storedMark } from "./compare/sides.ts";

const result = z.object({
  /** The mark of the last pass, if that found nothing to mend, and the time of the last that ended equal. */
  markAt: z.optional(storedPosition),
  verifiedAtMs: z.optional(z.number()),
  /** When it last had a turn. */
  turnAtMs: z.number(),
  /** When the last few passes that found rows to mend ended. */
  mendedAtMs: z.optional(numbers),
  /** How many passes in a row have had it copied again. */
  copied: z.optional(z.number()),
  /** It gets no turn before then. */
  notBeforeMs: z.optional(z.number()),
  /** How many turns in a row have failed, and why, unless that may pass by itself. */
  failures: z.optional(z.number()),
  problem: z.optional(z.string()),
});
export type AuditResult = z.infer<typeof result>;
export type AuditResults = Record<number, AuditResult>;

const tableAudit = z.object({
  oid: z.number(),
  /** What `basisOf` gave when it began. */
  basis: z.string(),
  mark: storedMark,
  /** The one for a table with a key, the other for one with none. */
  pass: z.optional(storedPass),
  census: z.optional(storedCensus),
  /** Between two passes, what the last one has proven. */
  proven: z.optional(z.array(provenRange)),
  /** Set once the census has been compared, and did not match. */
  differs: flag,
  repaired: z.number(),
});
export type TableAudit = z.infer<typeof tableAudit>;

/** `waitsForMs` is the source's time that the table must reach before the pass can go on, or settle its suspects. */
const summary = z.object({ waitsForMs: z.optional(z.number()), canAdvance: z.boolean() });
export type AuditSummary = z.infer<typeof summary>;

const head = z.object({
  /** Its budget is whatever share of the time has passed since then. */
  spentUntilMs: z.number(),
  /** For the passes that start in the next slice. */
  mark: z.optional(storedMark),
  /** The earliest `waitsForMs`. */
  waitsForMs: z.optional(z.number()),
});
export type AuditHead = z.infer<typeof head>;

export type AuditParts = {
  head: AuditHead;
  overview: { results: AuditResults };
  entry: TableAudit;
  summary: AuditSummary;
};

export const AUDIT: DocumentFormat<AuditParts> = {
  id: "audit",
  head,
  overview: z.object({ results: z.record(z.number(), result) }),
  entry: tableAudit,
  summary,
  summarize: ({ pass, census }) => ({
    waitsForMs: pass?.suspects.length ? pass.seenAtMs : census?.seenAtMs,
    canAdvance: pass ? canAdvance(pass) : !census,
  }),
};

type Storing = Pick<Resources, "stores" | "tuning">;

export const auditDocument = ({ stores, tuning }: Storing): Document<AuditParts> =>
  new Document(stores.state, AUDIT, tuning.leaseMs);

export const readResults = async (resources: Storing): Promise<AuditResults> =>
  (await auditDocument(resources).read()).overview?.results ?? {};

/** For `verify`, which has found these tables equal as of their marks. An audit that is running is not waited for. */
export async function recordVerified(resources: Storing, marks: Map<number, Mark>): Promise<void> {
  await auditDocument(resources).hold(async (lease) => {
    const results = { ...lease.overview?.results };
    for (const [oid, { at, timeMs }] of marks)
      results[oid] = { markAt: at, verifiedAtMs: timeMs, turnAtMs: Date.now(), mendedAtMs: results[oid]?.mendedAtMs };
    await lease.save(lease.head ?? { spentUntilMs: 0 }, { overview: { results }, entries: new Map() });
  });
}
