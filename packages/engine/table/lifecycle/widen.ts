import { WalhouseError } from "../../../common/errors.ts";
import { because } from "../../catalog/reasons.ts";
import { stepsBetween, whyRebuild } from "../alter-plan.ts";
import type { Draft } from "../hooks.ts";
import type { LayoutColumn } from "../layout.ts";
import { changeTargetOf } from "../table-state.ts";
import { withAlter } from "../target-table.ts";
import { type ColumnNeeds, describeWidening, meetNeeds, withNeeds } from "../widening.ts";
import { wantBackfill } from "./backfills.ts";
import { queueAlters } from "./follow-source.ts";

/** Has the columns widened: by ALTERs, or by a rebuild where a column that orders the table needs another type. */
export function widen(draft: Draft, needs: ColumnNeeds): void {
  const { dialect, newId } = draft.context;
  const current = changeTargetOf(draft.table)?.layout;
  if (!current) return;
  const noted = withNeeds(current, needs);
  const layout = meetNeeds(noted);
  const steps = stepsBetween(current, layout);
  if (whyRebuild(current, layout, dialect) ?? dialect.whyUnalterable(current, steps.flat())) {
    const names = current.columns.flatMap(({ attnum, name }) => (needs[attnum] ? name : [])).join(" or ");
    if (draft.table.stopped)
      throw new WalhouseError("KEY_UNFIT", `A value does not fit column ${names}, and a stopped table is not rebuilt`);
    draft.changeTarget((target) => ({ ...target, layout: noted }));
    return wantBackfill(draft, because("value-unfit", names), { rebuild: true });
  }
  const changes = layout.columns.flatMap((now, place) => describeWidening(current.columns[place] as LayoutColumn, now));
  queueAlters(draft, { layout, steps, changes });
  // A backfill that has met the value waits for the fence to move.
  if (steps.length === 0) draft.changeTarget((target) => withAlter(target, newId()));
}
