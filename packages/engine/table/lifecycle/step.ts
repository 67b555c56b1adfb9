import { explain, type Problem, scopeOf, toProblem, WalhouseError } from "../../../common/errors.ts";
import { needReload, noteModified, reloadIfRested, restartUnfinished } from "../../../modes/reload/reloads.ts";
import { addUnfit, nextRetry, totalUnfit } from "../backfill.ts";
import { nextFreshness } from "../freshness.ts";
import { isScratch } from "../placement.ts";
import { type TableState, targetOf } from "../table-state.ts";
import { needRefresh, noteProgress, startCopies, truncate } from "./backfills.ts";
import { Draft } from "./draft.ts";
import type { Effect, StepContext, TableEvent, WriteOutcome } from "./events.ts";
import { followSource, stop } from "./follow-source.ts";
import { replaceSource } from "./identity.ts";
import { sweepDiscards } from "./partitions.ts";
import { notePredecessor } from "./rebuild.ts";

export interface Transition {
  /** Undefined when nothing of the table is left to keep track of. */
  replica: TableState | undefined;
  effects: Effect[];
}

function pause(draft: Draft, problem: Problem): void {
  const { health } = draft.replica;
  const retry = nextRetry(problem, health.kind === "ok" ? undefined : health.retry, draft.context.nowMs);
  draft.set({ health: { kind: "paused", retry } });
  draft.log(`Paused: ${explain(problem)}`, "warn");
}

function beginRetry(draft: Draft): void {
  const { health } = draft.replica;
  if (health.kind === "paused") draft.set({ health: { ...health, kind: "retrying" } });
}

/** A retry that has come this far has succeeded. A stopped table is not retried: nothing is owed to it any more. */
function endWork(draft: Draft): void {
  const { health, phase } = draft.replica;
  if (health.kind === "retrying") {
    draft.set({ health: { kind: "ok" } });
    draft.log("Resumed");
  } else if (health.kind === "paused" && phase.kind === "stopped") {
    draft.set({ health: { kind: "ok" }, parked: undefined });
    draft.changeTarget((target) => ({
      ...target,
      pendingAlters: [],
      sweep: undefined,
      movedSince: undefined,
      pendingNames: [],
    }));
  }
}

function noteWrite(draft: Draft, { unfit, truncatedAt, lackedKey, skippedAt }: WriteOutcome): void {
  draft.set({ unfit: addUnfit(draft.replica.unfit, unfit) });
  draft.count("UnfitValues", totalUnfit(unfit));
  if (truncatedAt && truncatedAt > draft.replica.floor && draft.context.settings.truncate === "ignore")
    restartUnfinished(draft, "it was truncated");
  if (truncatedAt) truncate(draft, truncatedAt);
  if (skippedAt) noteModified(draft, skippedAt);
  if (lackedKey) needRefresh(draft, "some changes came without the table's key");
}

/** The blob store has no more parked changes. If they did not reach as far as they should, some have expired. */
function endParking(draft: Draft): void {
  const { parked, phase } = draft.replica;
  draft.set({ parked: undefined });
  if (!parked || parked.from >= parked.to || phase.kind === "stopped") return;
  draft.count("Gaps");
  needRefresh(draft, "changes that were set aside while it was paused are no longer in the bucket");
}

/** The table has this name, and can get no better one for now. */
function noteName(draft: Draft, name: string): void {
  const { phase, targetName } = draft.replica;
  const stopped = phase.kind === "stopped";
  // Another table has taken its place.
  if (stopped && isScratch(name)) draft.forgotten = true;
  draft.changeTarget((target) => ({
    ...target,
    currentName: name,
    blocked: target.filled && name !== targetName,
    pendingNames: stopped || name === targetName ? [] : target.pendingNames,
    predecessor: stopped || (target.filled && name === targetName) ? undefined : target.predecessor,
  }));
  if (name === targetName && targetOf(draft.replica)?.filled) draft.changeKeyless(({ copied }) => ({ shown: copied }));
}

function apply(draft: Draft, event: TableEvent): void {
  const { phase, parked, health, request } = draft.replica;
  switch (event.kind) {
    case "source-read":
      return followSource(draft, event.source, event.defaults);
    case "source-gone":
      return stop(draft, event);
    case "source-replaced":
      return replaceSource(draft, event.oid, event.source);
    case "refresh-requested":
      if (event.id === request || phase.kind === "stopped") return;
      draft.set({ request: event.id, releasing: true });
      beginRetry(draft);
      return needRefresh(draft, "it was asked for", { rebuild: !event.intact, asked: true });
    case "reload-requested":
      if (draft.replica.keyless && phase.kind === "streaming") needReload(draft, "it differs from Postgres");
      return;

    case "changes-written":
      return noteWrite(draft, event.outcome);
    case "changes-missed":
      return needRefresh(draft, `changes were missed: ${event.cause}`);
    case "changes-parked":
      return draft.set({ parked: { from: parked?.from ?? event.from, to: event.to } });
    case "parked-applied":
      return draft.set({ parked: parked && { from: event.to, to: parked.to } });
    case "parked-exhausted":
      return endParking(draft);
    case "stream-reached":
      if (health.kind === "paused") return;
      startCopies(draft);
      reloadIfRested(draft);
      return sweepDiscards(draft);
    case "copy-reported":
      if (health.kind !== "paused") noteProgress(draft, event);
      return;

    case "target-created":
      return draft.changeTarget((target) => ({ ...target, uuid: event.uuid }));
    case "predecessor-found":
      return notePredecessor(draft, event);
    case "additions-changed":
      return needRefresh(draft, "the table that it replaces was altered during the copy", { rebuild: true });
    case "rows-carried":
      return draft.changeTarget(({ predecessor, ...target }) => ({
        ...target,
        predecessor: predecessor && { ...predecessor, carriedTo: event.to },
      }));
    case "nothing-retained":
      return draft.set({ retained: [] });
    case "moves-marked":
      return draft.changeTarget((target) => ({ ...target, movedSince: undefined }));
    case "target-found":
      return noteName(draft, event.name);
    case "target-lost":
      if (phase.kind === "stopped") draft.forgotten = true;
      else if (health.kind !== "paused") pause(draft, event.problem);
      return;
    case "rows-lost":
      draft.count("Gaps");
      return needRefresh(draft, "ClickHouse lacks a row that was written to it, as after a restore");
    case "alters-done":
      return draft.changeTarget((target) => ({ ...target, pendingAlters: [] }));
    case "sweep-issued":
      return draft.changeTarget(({ sweep, ...target }) => ({
        ...target,
        sweep: sweep && { ...sweep, issuedAtMs: draft.context.nowMs },
      }));
    case "sweep-done":
      // Every whole copy ends with a sweep, and a table streams only after one.
      return draft.changeTarget((target) => ({
        ...target,
        sweep: undefined,
        filled: target.filled || phase.kind === "streaming",
      }));

    case "failed":
      return pause(draft, event.problem);
    case "retry-due":
      return beginRetry(draft);
    case "work-done":
      return endWork(draft);
  }
}

/** The lifecycle: all that happens to a table is decided here. A schema or setting that cannot work pauses the table. */
export function step(replica: TableState, event: TableEvent, context: StepContext): Transition {
  const draft = new Draft(replica, context);
  try {
    apply(draft, event);
  } catch (error) {
    if (!(error instanceof WalhouseError) || scopeOf(error.code) !== "table") throw error;
    pause(draft, toProblem(error));
  }
  draft.set({ freshness: nextFreshness(draft.replica, context.streamTimeMs) });
  return { replica: draft.forgotten ? undefined : draft.replica, effects: draft.effects };
}
