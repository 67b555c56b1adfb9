import { createInterface } from "node:readline/promises";
import { qualified } from "../../core/settings/table-names.ts";
import { changeControl, findReplicas, requestRefresh } from "../../pipeline/api/control.ts";
import type { Host } from "../../pipeline/api/host.ts";
import { teardown } from "../../pipeline/api/teardown.ts";
import { complain, say } from "../terminal.ts";

export async function refresh({ runtime }: Host, names: string[]): Promise<void> {
  const replicas = await findReplicas(runtime, names);
  await requestRefresh(runtime, replicas);
  say(
    `Asked for a refresh of ${replicas.map((replica) => qualified(replica.source)).join(", ")}. It starts with the next batch.`,
  );
}

export async function setPaused({ runtime }: Host, paused: boolean): Promise<void> {
  await changeControl(runtime, (control) => ({ ...control, paused }));
  say(paused ? "Paused. The poller carries on, and changes wait on the queue for up to 14 days." : "Resumed.");
}

async function confirmed(question: string): Promise<boolean> {
  if (!process.stdin.isTTY) return false;
  using prompt = createInterface(process.stdin, process.stdout);
  return /^y(es)?$/i.test((await prompt.question(`${question} [y/N] `)).trim());
}

export async function tearDown({ runtime }: Host, { yes }: { yes?: boolean }): Promise<void> {
  const { name } = runtime.settings;
  if (!yes && !(await confirmed(`Drop the slot, the publication and the state of pipe ${name}?`)))
    return complain("Nothing was dropped. Answer yes, or pass --yes.");
  const { publicationLeft } = await teardown(runtime);
  say(`Pipe ${name} is torn down, and no slot is left. The ClickHouse tables are kept.`);
  if (publicationLeft)
    say(`Its publication belongs to another role, which can run: DROP PUBLICATION ${name};`, "yellow");
}
