// What `plan` says of a history.

import type { TableState } from "../../engine/table/table-state.ts";
import { isAtLeast } from "./coverage.ts";
import { type History, historyState, tableNameOf } from "./state.ts";

/** A table's state for its history, once that is owed nothing. The types get the OIDs that they have in the shadow. */
export function historyAtRest(table: TableState, typeOids: ReadonlyMap<number, number>): object {
  const { own, isOn } = historyState.of(table);
  const columns = own?.layout.columns.map((column) => ({ ...column, typeOid: typeOids.get(column.attnum) ?? 0 })) ?? [];
  return { isOn, retired: [], own: own && { ...own, layout: { ...own.layout, columns }, steps: [], doubt: undefined } };
}

function stepLines({ steps, name, newKey }: History): string[] {
  if (newKey || steps.some(({ kind }) => kind === "rebuild"))
    return [`${tableNameOf(name)} is rebuilt with all its rows, and changes wait meanwhile`];
  return steps.length > 0 ? [`${tableNameOf(name)} is altered likewise`] : [];
}

function doubtLines({ doubt }: History, isOn: boolean): string[] {
  if (!doubt) return [];
  if (!isOn) return [`its history stops, since ${doubt.why}`];
  const unless = isAtLeast(doubt.kind, "certain") ? "" : ", unless no row turns out to have changed";
  return [`its history will not cover the time from the migration until it has been compared${unless}`];
}

export function predicts(before: TableState | undefined, after: TableState): string[] {
  const { own, isOn } = historyState.of(after);
  if (!own) return [];
  if (!before || !historyState.of(before).own)
    return [`it gets the history ${tableNameOf(after.targetName)}, or carries on the one of that name`];
  const isRenamed = before.targetName !== after.targetName;
  return [
    ...(isRenamed ? [`its history is renamed too, unless another table takes the name ${before.targetName}`] : []),
    ...stepLines(own),
    ...doubtLines(own, isOn),
  ];
}
