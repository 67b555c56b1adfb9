import { createInterface } from "node:readline/promises";
import type { Pipe } from "../../process/pipe.ts";
import { complain, count, say } from "../terminal.ts";

export async function refresh(pipe: Pipe, tables: string[]): Promise<void> {
  const notices = await pipe.refresh(tables);
  say(`Asked for a refresh of ${notices.map(({ table }) => table).join(", ")}. It starts with the next batch.`);
  for (const { table, removes } of notices) {
    if (!removes) continue;
    const rows = `${removes.exact ? "" : "up to "}${count(removes.rows)} retained rows`;
    say(`It will remove ${rows} from ${table}, which only ClickHouse holds: ${removes.reasons.join("; ")}.`, "yellow");
  }
}

export async function pause(pipe: Pipe): Promise<void> {
  await pipe.pause();
  say("Paused. The poller carries on, and changes wait on the queue: on AWS, for up to 14 days.");
}

export async function resume(pipe: Pipe): Promise<void> {
  await pipe.resume();
  say("Resumed.");
}

async function confirmed(question: string): Promise<boolean> {
  if (!process.stdin.isTTY) return false;
  using prompt = createInterface(process.stdin, process.stdout);
  return /^y(es)?$/i.test((await prompt.question(`${question} [y/N] `)).trim());
}

export async function tearDown(pipe: Pipe, { yes }: { yes?: boolean }): Promise<void> {
  const { name } = pipe.settings;
  if (!yes && !(await confirmed(`Drop the slot, the publication and the state of pipe ${name}?`)))
    return complain("Nothing was dropped. Answer yes, or pass --yes.");
  const { publicationsLeft } = await pipe.teardown();
  say(`Pipe ${name} is torn down, and no slot is left. The ClickHouse tables are kept.`);
  for (const left of publicationsLeft) {
    const sql = `DROP PUBLICATION ${left === name ? left : `"${left}"`};`;
    say(`Its publication is left, as it has filters or another owner. To drop it: ${sql}`, "yellow");
  }
}
