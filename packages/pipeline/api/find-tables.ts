import type { LeftOut } from "../../core/catalog/catalog.ts";
import { WalhouseError } from "../../core/errors.ts";
import { matcher, parseTableName } from "../../core/settings/table-names.ts";
import type { Replica } from "../../core/table/replica.ts";
import { allEntries } from "../../stores/document.ts";
import type { Runtime } from "../runtime.ts";
import { notSetUp } from "./control.ts";

/** Whether a name that the user gave means this table: it is a Postgres name or pattern, or a ClickHouse name. */
export function nameMatcher(name: string): (table: Pick<Replica, "source" | "targetName">) => boolean {
  const matches = matcher(name);
  return ({ source, targetName }) => matches(source) || targetName === name;
}

export interface Found {
  replicas: Replica[];
  /** The tables that are selected, but not replicated. */
  leftOut: LeftOut[];
}

/** The tables that `names` mean. A Postgres name beats a ClickHouse name. With no names, all. */
export async function findTables(runtime: Runtime, names: string[]): Promise<Found> {
  const [{ entries }, { head, overview }] = await Promise.all([
    runtime.state.sync.read(allEntries),
    runtime.state.poller.read(),
  ]);
  if (!head) throw notSetUp(runtime);
  const live = [...entries.values()].filter(({ phase }) => phase.kind !== "stopped").sort((a, b) => a.oid - b.oid);
  const all = { replicas: live, leftOut: overview?.leftOut ?? [] };
  const found = names.map((name): Found => {
    const matches = matcher(name);
    const bySource = live.filter((replica) => matches(replica.source));
    const leftOut = all.leftOut.filter(({ table }) => matches(parseTableName(table)));
    const replicas =
      bySource.length + leftOut.length > 0 ? bySource : live.filter((replica) => replica.targetName === name);
    if (replicas.length > 0) return { replicas, leftOut };
    const [why] = leftOut;
    if (why)
      throw new WalhouseError(
        "TABLE_LEFT_OUT",
        `${why.table} is not replicated: ${why.reason}${why.fix ? `. Fix: ${why.fix}` : ""}`,
      );
    throw new WalhouseError("TABLE_MISSING", `${name} is not a replicated table; \`walhouse status\` lists those`);
  });
  if (names.length === 0) return all;
  return {
    replicas: [...new Set(found.flatMap(({ replicas }) => replicas))],
    leftOut: [...new Set(found.flatMap(({ leftOut }) => leftOut))],
  };
}
