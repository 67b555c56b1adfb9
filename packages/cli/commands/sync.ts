import type { Replica } from "../../core/replica.ts";
import type { Copies } from "../../core/state.ts";
import { qualified } from "../../core/table-names.ts";
import { copyStatus } from "../../pipeline/operate/status.ts";
import { catchUp } from "../catch-up.ts";
import type { Host } from "../host.ts";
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
