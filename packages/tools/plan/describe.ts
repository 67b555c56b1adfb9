import { moveSql } from "../../clickhouse/ddl/tables.ts";
import { rowsAtRisk } from "../../engine/table/blockers.ts";
import { liveColumns } from "../../engine/table/layout.ts";
import { partitionCopiesOf, refreshNeedOf, type TableState, targetOf } from "../../engine/table/table-state.ts";
import { isStale } from "../../modes/reload/state.ts";
import type { Settings } from "../../settings/schema.ts";
import { qualified } from "../../settings/table-names.ts";
import { wayAroundCopy } from "./advice.ts";
import type { Prediction } from "./predict.ts";
import type { TablePlan } from "./report.ts";

/** It also gives the fields their order in JSON. */
const NOTHING: TablePlan = {
  table: "",
  target: "",
  effect: "alter",
  changes: [],
  ddl: [],
  reason: null,
  rows: 0,
  bytes: 0,
  newColumns: [],
  atStake: [],
  problem: null,
  leftOut: false,
  saferWay: null,
};

/** Why rows would be copied, and of which leaves. */
export function copyOf({ after, before }: Prediction): { reason: string; leaves: number[] } | undefined {
  if (!after) return undefined;
  const all = after.leaves.map(({ oid }) => oid);
  const reason = after.history.findLast(({ refresh }) => refresh)?.refresh ?? refreshNeedOf(after)?.reason;
  if (reason) return { reason, leaves: all };
  if (before && (after.phase.kind === "copying" || isStale(after)))
    return { reason: "it has no key, and is changed in a way that is not streamed", leaves: all };
  const leaves = partitionCopiesOf(after).flatMap((job) => job.leaves ?? []);
  const names = after.leaves.flatMap(({ oid, name }) => (leaves.includes(oid) ? [name] : []));
  return leaves.length > 0
    ? { reason: `only ${names.join(", ")}, since a partition's rows come with no message`, leaves }
    : undefined;
}

function newColumnsOf({ before, after, entry }: Prediction): TablePlan["newColumns"] {
  const layout = before && targetOf(before)?.layout;
  const known = new Set(layout && liveColumns(layout).map(({ attnum }) => attnum));
  if (!after || !entry) return [];
  return entry.columns.flatMap(({ attnum, name, typeName, excluded }) =>
    excluded || known.has(attnum) ? [] : [{ name, type: typeName }],
  );
}

function stakesOf(after: TableState, before: TableState | undefined, copiesAll: boolean): string[] {
  const atRisk = rowsAtRisk(after);
  const dropped = (targetOf(after)?.layout.columns ?? []).filter((column) => column.dropped).map(({ name }) => name);
  const reclaimed = after.discards.filter(({ note }) => before?.retained.some((region) => region.note === note));
  return [
    ...reclaimed.map(({ note }) => `retained rows are deleted, as a partition covers their range again (${note})`),
    ...(copiesAll && atRisk
      ? [`the copy waits for \`walhouse refresh\`, which deletes retained rows (${atRisk.note})`]
      : []),
    ...(copiesAll && !atRisk ? after.retained.map(({ note }) => `retained rows are kept (${note})`) : []),
    ...(copiesAll && dropped.length > 0 ? [`the copy empties ${dropped.join(", ")}, which Postgres has dropped`] : []),
  ];
}

/** All that the lifecycle says of one table. It is undefined if the table is not affected. */
export function describe(prediction: Prediction, settings: Settings): TablePlan | undefined {
  const { before, after, gone } = prediction;
  if (gone) {
    const { table, reason, fix = null, leftOut } = gone;
    const keylessWay =
      settings.keyless === "skip" && /no usable key/.test(reason) ? ' Or set "keyless" to "replicate".' : "";
    const changes = [before ? "no longer replicated; its rows stay in ClickHouse" : "it is new, and is not replicated"];
    return {
      ...NOTHING,
      table,
      target: before?.targetName ?? "",
      effect: "stop",
      changes,
      reason,
      leftOut,
      saferWay: fix && fix + keylessWay,
    };
  }
  if (!after) return undefined;
  const [copy, problem] = [copyOf(prediction), after.health.kind === "ok" ? undefined : after.health.retry.problem];
  const changes = after.history.flatMap((entry) => entry.changes);
  const wasPaused = before && before.health.kind !== "ok" && before.health.retry.problem.code === problem?.code;
  if ((!problem && !copy && changes.length === 0) || wasPaused) return undefined;

  const isRenamed = before && before.targetName !== after.targetName && !targetOf(after)?.predecessor;
  const rename = isRenamed ? [moveSql({ kind: "rename", from: before.targetName, to: after.targetName })] : [];
  const copiesAll = copy?.leaves.length === after.leaves.length && partitionCopiesOf(after).length === 0;
  const mustBeAsked = before && copiesAll && settings.refresh === "manual" && !isStale(after);
  const common = {
    ...NOTHING,
    table: qualified(after.source),
    target: after.targetName,
    changes: before ? changes : ["table created, or selected"],
    ddl: [...after.history.flatMap((entry) => entry.ddl), ...rename],
    newColumns: newColumnsOf(prediction),
    atStake: stakesOf(after, before, copiesAll),
  };
  if (problem) return { ...common, effect: "pause", problem };
  if (!copy) return { ...common, effect: "alter" };
  const reason = mustBeAsked ? `${copy.reason}; it waits for \`walhouse refresh\`` : copy.reason;
  return { ...common, effect: "copy", reason, saferWay: wayAroundCopy(copy.reason) };
}
