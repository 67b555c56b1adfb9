// When a table with no key is copied again.

import { testable } from "../../engine/catalog/bounds.ts";
import type { SourceTable } from "../../engine/catalog/catalog.ts";
import { latest, ORIGIN, type Position } from "../../engine/stream/position.ts";
import { isSettled } from "../../engine/table/freshness.ts";
import { needRefresh } from "../../engine/table/lifecycle/backfills.ts";
import type { Draft } from "../../engine/table/lifecycle/draft.ts";
import { targetOf } from "../../engine/table/table-state.ts";
import { withheldAttnums } from "../../features/withholding/column-rules.ts";
import { isStale } from "./state.ts";

/** A reload is how such a table is replicated, so it starts under manual refreshes too. */
export const needReload = (draft: Draft, reason: string): void => needRefresh(draft, reason, { reload: true });

export function followKeyless(draft: Draft, source: SourceTable): void {
  const [{ keyless, modifiedAt = ORIGIN }, withheld] = [source, withheldAttnums(source)];
  const known = draft.replica.keyless ?? { modifiedAt, restUntilMs: 0, reloads: 0 };
  draft.set({
    keyless: keyless && { ...known, appends: keyless.appends, modifiedAt: latest(known.modifiedAt, modifiedAt) },
    retained: draft.replica.retained.map((region) => testable(region, withheld)),
  });
}

export const noteModified = (draft: Draft, at: Position): void =>
  draft.changeKeyless(({ modifiedAt }) => ({ modifiedAt: latest(modifiedAt, at) }));

/** A copy that is under way ends first, or a table that changes all the time would never be loaded. */
export function reloadIfRested(draft: Draft): void {
  const { replica, context } = draft;
  if (isStale(replica) && isSettled(replica) && context.nowMs >= (replica.keyless?.restUntilMs ?? 0))
    needReload(draft, "it has changed in a way that is not streamed");
}

/** With no key, neither a later change nor a carried row can replace a copied one. So the copy starts over. */
export function restartUnfinished(draft: Draft, reason: string): void {
  if (draft.replica.keyless && targetOf(draft.replica)?.filled === false) needReload(draft, `${reason} during a copy`);
}
