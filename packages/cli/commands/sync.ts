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
  for (const { source, refreshNeeded } of body?.replicas ?? [])
    if (refreshNeeded) say(`${qualified(source)} needs a refresh: ${refreshNeeded.reason}`, "yellow");
  if (problems.length === 0) say("Caught up.", "green");
}
