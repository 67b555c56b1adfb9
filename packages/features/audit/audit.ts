// The audit keeps comparing each table with Postgres, and has what differs repaired. It runs in the copy function, in
// slices that together stay within the `audit` share of the time.

import type { Feature, Invocation, Services } from "../../engine/extensions.ts";
import type { SyncCheckpoint } from "../../engine/stream/checkpoints.ts";
import { epochOf, latest } from "../../engine/stream/position.ts";
import { isCurrent } from "../../engine/table/blockers.ts";
import type { TableState, TableSummary } from "../../engine/table/table-state.ts";
import { qualified } from "../../settings/table-names.ts";
import type { Lease } from "../../state/document.ts";
import { markNow } from "./compare/comparison.ts";
import { canAdvance } from "./compare/pass.ts";
import type { Mark } from "./compare/sides.ts";
import { repairCopies } from "./repair.ts";
import {
  auditToRun,
  budgetMs,
  charge,
  inTurn,
  isInDoubt,
  mayHaveTurn,
  nextWork,
  resultAfter,
  type Terms,
  termsOf,
} from "./schedule.ts";
import {
  AUDIT,
  type AuditHead,
  type AuditParts,
  type AuditResult,
  type AuditResults,
  type AuditSummary,
  auditDocument,
  type TableAudit,
} from "./state.ts";
import { basisFor, type TurnResult, takeTurn } from "./turn.ts";

const TURN_MS = 1000;

/** A table that is equal pass after pass is logged this often. */
const LOG_EVERY_MS = 3_600_000;

async function clickhouseStartMs({ target }: Services): Promise<number> {
  const [row] = await target.query<{ seconds: number }>("SELECT uptime() AS seconds");
  return Date.now() - 1000 * ((row?.seconds ?? 0) + 1);
}

function logOutcome(
  { telemetry }: Services,
  table: TableState,
  before: AuditResult | undefined,
  after: AuditResult,
): void {
  const fields = { table: qualified(table.source) };
  const period = (result: AuditResult | undefined): number => Math.floor((result?.verifiedAtMs ?? 0) / LOG_EVERY_MS);
  if (after.problem && after.problem !== before?.problem)
    telemetry.log("warn", `The audit cannot compare it: ${after.problem}`, fields);
  else if (after.verifiedAtMs && period(after) !== period(before))
    telemetry.log("info", `Found equal to Postgres as of ${new Date(after.verifiedAtMs).toISOString()}`, fields);
}

/** One run of the audit under its lease. It saves once, at its end, so a kill loses a few seconds of reading. */
class Slice {
  readonly #invocation: Invocation;
  readonly #lease: Lease<AuditParts>;
  readonly #terms: Terms;
  readonly #results: AuditResults;
  readonly #changed = new Map<number, TableAudit | undefined>();
  /** What routine passes cost beyond their time. */
  #surchargeMs = 0;

  constructor(invocation: Invocation, lease: Lease<AuditParts>, terms: Terms) {
    this.#invocation = invocation;
    this.#lease = lease;
    this.#terms = terms;
    this.#results = { ...lease.overview?.results };
  }

  async run(work: "read" | "settle"): Promise<void> {
    const { services } = this.#invocation;
    const startMs = Date.now();
    const { spentUntilMs = 0, mark } = this.#lease.head ?? {};
    const { summaries, head: stream } = await services.state.sync.read();
    this.#forgetAllBut(summaries);
    try {
      const isDue = ({ waitsForMs = Infinity }: AuditSummary): boolean => waitsForMs <= (stream?.timeMs ?? 0);
      for (const [oid, summary] of this.#lease.summaries)
        if (isDue(summary) && summaries.get(oid)?.activity === "streaming" && mayHaveTurn(this.#results[oid], startMs))
          await this.#giveTurn(oid, undefined, 0, 1);
      if (work === "read") await this.#read(summaries, mark, startMs + budgetMs(this.#terms, spentUntilMs, startMs));
    } finally {
      const waits = [...this.#summaries().values()].flatMap(({ waitsForMs }) => waitsForMs ?? []);
      const head = {
        spentUntilMs: charge(this.#terms, spentUntilMs, startMs, Date.now() - startMs + this.#surchargeMs),
        mark: work === "read" ? undefined : mark,
        // One that is due and could not be settled, as its table is behind, is tried again when the stream has moved on.
        waitsForMs: waits.length > 0 ? Math.max(Math.min(...waits), (stream?.timeMs ?? 0) + 1) : undefined,
      };
      await this.#lease.save(head, { overview: { results: this.#results }, entries: this.#changed });
    }
  }

  #summaries(): Map<number, AuditSummary> {
    const all = new Map(this.#lease.summaries);
    for (const [oid, audit] of this.#changed) {
      if (audit) all.set(oid, AUDIT.summarize(audit));
      else all.delete(oid);
    }
    return all;
  }

  #forgetAllBut(tables: ReadonlyMap<number, TableSummary>): void {
    const isGone = (oid: number): boolean => (tables.get(oid)?.activity ?? "stopped") === "stopped";
    for (const oid of Object.keys(this.#results).map(Number)) if (isGone(oid)) delete this.#results[oid];
    for (const oid of this.#lease.summaries.keys()) if (isGone(oid)) this.#changed.set(oid, undefined);
  }

  /** Each table starts at most one pass. Those that take longer get further turns while there is time. */
  async #read(tables: ReadonlyMap<number, TableSummary>, mark: Mark | undefined, endMs: number): Promise<void> {
    const { services, timeLeftMs } = this.#invocation;
    const sinceMs = await clickhouseStartMs(services);
    const candidates = [...tables].flatMap(([oid, { activity, revision, minVersion }]) =>
      activity === "streaming" ? { oid, changedAt: latest(revision, minVersion), result: this.#results[oid] } : [],
    );
    const underWay = this.#summaries();
    const queue = inTurn(candidates, sinceMs, Date.now()).filter(({ oid }) => underWay.get(oid)?.canAdvance ?? true);
    // The queue grows while it is walked.
    for (const candidate of queue) {
      if (Date.now() >= endMs || timeLeftMs() < 0) break;
      const price = isInDoubt(candidate, sinceMs) ? 1 : this.#terms.routineCost;
      const usable = mark && mark.at > candidate.changedAt ? mark : undefined;
      if (await this.#giveTurn(candidate.oid, usable, Date.now() + TURN_MS, price)) queue.push(candidate);
    }
    const verified = candidates.flatMap(({ oid }) => this.#results[oid]?.verifiedAtMs ?? []);
    if (verified.length > 0)
      services.telemetry.metric(
        "OldestVerifiedSeconds",
        Math.max(0, Math.round((Date.now() - Math.min(...verified)) / 1000)),
      );
  }

  /** Given a mark, it may start a pass. Returns whether another turn at once could get further. */
  async #giveTurn(oid: number, mark: Mark | undefined, endMs: number, price: number): Promise<boolean> {
    const invocation = this.#invocation;
    const startMs = Date.now();
    const { services } = invocation;
    try {
      const { head: stream, overview, entries } = await services.state.sync.read(() => [oid]);
      const table = entries.get(oid);
      if (!stream || !table || !isCurrent(table, services)) return false;
      const saved = this.#changed.has(oid) ? this.#changed.get(oid) : (await this.#lease.load([oid])).entries.get(oid);
      const turn = { invocation, table, stream, identity: overview?.identity, endMs };
      const basis = basisFor(turn);
      const valid = saved?.basis === basis ? saved : undefined;
      const begun = auditToRun(valid, { oid, basis, revision: table.revision }, mark);
      const { audit, outcome }: TurnResult = begun ? await takeTurn(turn, begun) : { audit: valid };
      if (audit !== saved || this.#lease.summaries.has(oid) !== Boolean(audit)) this.#changed.set(oid, audit);
      const before = this.#results[oid];
      const after = resultAfter(before, outcome, Date.now());
      if (!begun) return false;
      this.#results[oid] = after;
      logOutcome(services, table, before, after);
      return audit?.pass !== undefined && audit !== saved && canAdvance(audit.pass);
    } finally {
      this.#surchargeMs += (price - 1) * (Date.now() - startMs);
    }
  }
}

async function runAudit(invocation: Invocation, stream: SyncCheckpoint): Promise<void> {
  const { services } = invocation;
  const document = auditDocument(services);
  const terms = termsOf(services.settings, services.driver.pace);
  const workAt = (head: AuditHead = { spentUntilMs: 0 }): ReturnType<typeof nextWork> =>
    nextWork(terms, head, stream, Date.now());
  // An idle pipe is known without reading any more of the state.
  if (!workAt() || !workAt(await document.head())) return;
  const isStopped = async (): Promise<boolean> => {
    const { paused = false, tornDown = false } = await services.readControl();
    return paused || tornDown;
  };
  if (await isStopped()) return;
  await document.hold(async (lease) => {
    // A teardown takes this lease too, and may just have let go of it.
    if (await isStopped()) return;
    const work = workAt(lease.head);
    if (work === "mark")
      await lease.save(
        { spentUntilMs: 0, ...lease.head, mark: await markNow(services.source, epochOf(stream.cursor)) },
        { overview: lease.overview ?? { results: {} }, entries: new Map() },
      );
    else if (work) await new Slice(invocation, lease, terms).run(work);
  });
}

export const audit: Feature = { afterCopy: runAudit, copies: repairCopies };
