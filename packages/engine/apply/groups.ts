// Tables that readers see as one form a group. What shows a group must fit its members before and after each stage. So
// between any two stages, the features are told of each group in which something has changed. Members that are at rest
// stay unloaded, since the index has all that is needed of them.

import { hash } from "node:crypto";
import { explain, type Problem, problemOfTable } from "../../common/errors.ts";
import type { Group, GroupMember } from "../extensions.ts";
import { isPaused, membershipOf, type TableState } from "../table/table-state.ts";
import { isOwed } from "../table/target-table.ts";
import type { SyncRun } from "./run.ts";

const isChanging = ({ target }: TableState): boolean =>
  !target?.filled || isOwed(target, "alter") || isOwed(target, "rename");

/** By the name of each group, its members in the order of their OIDs. */
function membersByGroup(run: SyncRun): Map<string, GroupMember[]> {
  const groups = new Map<string, GroupMember[]>();
  const oids = new Set([...run.lease.summaries.keys(), ...run.tables.map(({ oid }) => oid)]);
  for (const oid of [...oids].sort((a, b) => a - b)) {
    const table = run.get(oid);
    const membership = table ? membershipOf(table) : run.summaryOf(oid)?.membership;
    if (!membership) continue;
    const member = { ...membership, oid, changing: table && isChanging(table) ? table : undefined };
    for (const name of membership.groups) (groups.get(name) ?? groups.set(name, []).get(name))?.push(member);
  }
  return groups;
}

/** All that decides how a member is shown. Its fence moves with its columns, and a table that is not full is not shown. */
function appearanceOf({ schema, storedAs, fence, changing }: GroupMember): unknown[] {
  if (!changing) return [schema, storedAs, fence];
  const { target, targetName } = changing;
  const own = target?.filled && [storedAs, fence, isOwed(target, "alter")];
  return [schema, targetName, isPaused(changing), target?.predecessor?.uuid, own];
}

/** The members that were about to change must wait. If none was, one is paused all the same, to be reported and retried. */
async function holdUp(run: SyncRun, { name, members }: Group, problem: Problem): Promise<void> {
  const changing = members.filter((member) => member.changing);
  const held = (changing.length > 0 ? changing : members.slice(0, 1)).map(({ oid }) => oid);
  if (held.length === 0) run.services.telemetry.log("warn", `${name} is out of date: ${explain(problem)}`);
  await run.load(held);
  for (const oid of held) {
    const table = run.get(oid);
    if (table && !isPaused(table)) run.apply(oid, { kind: "failed", problem });
  }
}

/** With `checksAll`, every group is looked for in ClickHouse, whether or not it has changed. */
export async function showGroups(run: SyncRun, checksAll: boolean): Promise<void> {
  if (!run.groupsMayDiffer && !checksAll) return;
  run.groupsMayDiffer = false;
  const { services } = run;
  const membersOf = membersByGroup(run);
  const shown = new Map(run.followed.groups);
  const overrides = hash("sha1", JSON.stringify(services.settings.overrides));
  for (const name of new Set([...shown.keys(), ...membersOf.keys()])) {
    const group = { name, members: membersOf.get(name) ?? [] };
    const digest = hash("sha1", overrides + JSON.stringify(group.members.map(appearanceOf)), "base64");
    if (digest === shown.get(name) && !checksAll) continue;
    try {
      for (const feature of services.extensions.features)
        await feature.showGroup?.(services, group, () => run.lease.confirm());
      shown.set(name, digest);
    } catch (error) {
      const problem = problemOfTable(error);
      shown.set(name, "");
      await holdUp(run, group, problem);
    }
  }
  if (shown.size > 0) run.followed = { ...run.followed, groups: [...shown] };
}
