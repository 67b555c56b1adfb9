import { qualified } from "../../core/settings/table-names.ts";
import type { Copies } from "../../core/state.ts";
import type { Replica } from "../../core/table/replica.ts";
import { catchUp } from "../../pipeline/api/catch-up.ts";
import type { Host } from "../../pipeline/api/host.ts";
import { copyStatus } from "../../pipeline/api/status.ts";
import { complain, progressLine, say } from "../terminal.ts";
import { describeCopy } from "./status.ts";

function copyProgress(replicas: Replica[], copies: Copies): string {
  const lines = replicas.flatMap((replica) => {
    const copy = copyStatus(replica, copies);
    if (replica.table?.sweep) return [`${qualified(replica.source)}: ClickHouse is deleting old rows`];
    return copy ? [`${qualified(replica.source)}: ${describeCopy(copy)}`] : [];
  });
  return lines.length > 3 ? `${lines.length} tables left to copy` : lines.join("\n");
}

export async function sync(host: Host): Promise<void> {
  await host.runtime.aws.provide();
  const show = progressLine();
  const problems = await catchUp(host, { onProgress: (replicas, copies) => show(copyProgress(replicas, copies)) });
  problems.forEach(complain);
  const { body } = await host.runtime.aws.sync.read();
  const behind = (body?.replicas ?? []).flatMap(({ source, refreshNeeded: need, absent, stranded }) => {
    const name = qualified(source);
    if (need) return [`${name} ${need.rebuild ? "takes no changes until" : "needs"} a refresh: ${need.reason}`];
    return stranded ? [`${name} takes no changes, as ${absent}`] : [];
  });
  for (const line of behind) say(line, "yellow");
  if (problems.length === 0) say(behind.length > 0 ? "All else is caught up." : "Caught up.", "green");
}
