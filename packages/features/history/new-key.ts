// Takes a history from one key to the next, with no gap.
//
// The catalog runs ahead of the stream, so changes that were made under the former key may still come. The history goes
// by that key until the first change under the new one, or until the stream has caught up. There it writes every live
// row again, so that later times can be read by the new key alone, and is rebuilt in that order.

import { isAtLeast, rekeyed, withDoubt } from "./coverage.ts";
import { doubtNow, withKey } from "./follow.ts";
import { momentOf, stampLiveRows } from "./reconcile.ts";
import { type History, type Moment } from "./state.ts";
import { ownColumns, versionSql } from "./statements.ts";
import { wasRight } from "./verdict.ts";
import type { HistoryWork } from "./work.ts";

/** The history takes no changes until that is done. */
export const changeKeyAt = (on: HistoryWork, from: Moment): void =>
  on.change((history) => ({ ...history, newKey: history.newKey && { key: history.newKey.key, from } }));

/** Copies of rows that may be out of date would be made up. A rewrite shows only in the comparison, which comes later. */
async function hasTrueRows(on: HistoryWork, { version }: Moment): Promise<boolean> {
  const { doubt } = on.history;
  return doubt !== undefined && !isAtLeast(doubt.kind, "rewritten") && wasRight(on, doubt, version);
}

export async function changeKey(
  on: HistoryWork,
  { key, from, upTo: start }: NonNullable<History["newKey"]>,
): Promise<void> {
  const { history, work } = on;
  if (!from) {
    const isCaughtUp = !work.table.parked && work.stream.cursor >= work.table.revision;
    return isCaughtUp ? changeKeyAt(on, await momentOf(on)) : undefined;
  }
  if (!(await hasTrueRows(on, from)))
    return on.change((now, draft) =>
      withDoubt(withKey(now, key, from.version, draft.context), doubtNow(draft, "missed", "its key changed")),
    );

  const having = `max(${ownColumns(history.layout).version}) < ${versionSql(from.version)}`;
  const isDone = await stampLiveRows(on, { at: from, operation: "copy", having, start }, (upTo) => ({
    newKey: { key, from, upTo },
  }));
  if (!isDone) return;
  // The doubt stays until the comparison, which has only the versions after the copies to judge.
  on.change((now, { context }) => ({
    ...rekeyed(withKey(now, key, from.version, context), from.timeUs),
    doubt: now.doubt && { ...now.doubt, version: from.version },
  }));
}
