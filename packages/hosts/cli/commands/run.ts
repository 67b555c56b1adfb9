// The commands that drive a pipe and steer it: sync, run, ui, refresh, import, pause, resume and teardown.

import { explain, policyOf, toProblem } from "../../../common/errors.ts";
import { count, counted } from "../../../common/units.ts";
import { PROCESS_PACE, syncSeconds } from "../../../engine/schedule/cadence.ts";
import type { TableStatus } from "../../../tools/status/table-status.ts";
import type { Pipe } from "../../process/pipe.ts";
import type { UiOptions } from "../../process/run.ts";
import { log } from "../log.ts";
import { complain, confirmed, progressLines, say, stopSignal } from "../terminal.ts";
import { describeCopy } from "./status.ts";

function describeProgress(tables: TableStatus[]): string[] {
  const lines = tables.flatMap(({ table, state, copy, waitsFor }) => {
    if (state !== "copying" && state !== "catching-up") return [];
    return [`${table}: ${copy?.rows ? describeCopy(copy) : `waits for ${waitsFor}`}`];
  });
  return lines.length > 3 ? [`${lines.length} tables left to copy`] : lines;
}

export async function sync(pipe: Pipe): Promise<void> {
  const show = progressLines();
  const { problems, waiting } = await pipe.sync({ onProgress: (tables) => show(...describeProgress(tables)) });
  problems.forEach(complain);
  for (const line of waiting) say(line, "yellow");
  if (problems.length === 0) say(waiting.length > 0 ? "All else is caught up." : "Caught up.", "green");
}

const REPEAT_ERROR_MS = 30_000;

export interface WatchFlags {
  listen?: string;
  maxLag?: number;
}

function watchOptions({ listen, maxLag }: WatchFlags, stop: Promise<unknown>): UiOptions {
  const stopping = new AbortController();
  void stop.then(() => stopping.abort());
  const onListening = (url: string): void => log("info", `The status page is at ${url}`, { url });
  return { signal: stopping.signal, listen, maxLagSeconds: maxLag, onListening };
}

/** An error that lasts comes up each second, and is shown far less often. */
export function runUntil(pipe: Pipe, stop: Promise<unknown>, flags: WatchFlags = {}): Promise<void> {
  const shownAtMs = new Map<string, number>();
  const onError = (error: unknown): void => {
    const problem = toProblem(error);
    const text = explain(problem);
    for (const [shown, atMs] of shownAtMs) if (Date.now() - atMs >= REPEAT_ERROR_MS) shownAtMs.delete(shown);
    if (shownAtMs.has(text)) return;
    shownAtMs.set(text, Date.now());
    log(policyOf(problem.code) === "retry" ? "warn" : "error", text, { code: problem.code });
  };
  return pipe.run({ ...watchOptions(flags, stop), onError });
}

/** Past the pipe's own time to stop, and within Docker's. The AWS SDK may still be retrying a call that was left behind. */
const EXIT_MS = 9000;

export async function run(pipe: Pipe, flags: WatchFlags): Promise<void> {
  const { name, batchSize } = pipe.settings;
  const syncInterval = syncSeconds(pipe.settings, PROCESS_PACE);
  log("info", `Running pipe ${name}. A batch ends after ${syncInterval} s or ${batchSize} changes. Ctrl-C stops it.`);
  await runUntil(pipe, stopSignal(), flags);
  setTimeout(() => process.exit(), EXIT_MS).unref();
}

export async function ui(pipe: Pipe, flags: WatchFlags): Promise<void> {
  await pipe.ui(watchOptions(flags, stopSignal()));
  setTimeout(() => process.exit(), EXIT_MS).unref();
}

export async function refresh(pipe: Pipe, tables: string[]): Promise<void> {
  const notices = await pipe.refresh(tables);
  say(`Asked for a refresh of ${notices.map(({ table }) => table).join(", ")}. It starts with the next batch.`);
  for (const { table, removes, clears } of notices) {
    if (clears) say(`It will clear ${clears.join(", ")} in ${table}, which Postgres has dropped.`, "yellow");
    if (!removes) continue;
    const rows = `${removes.exact ? "" : "up to "}${count(removes.rows)} retained rows`;
    say(`It will remove ${rows} from ${table}, which only ClickHouse holds: ${removes.reasons.join("; ")}.`, "yellow");
  }
}

export async function importState(pipe: Pipe, folder: string): Promise<void> {
  const { tables } = await pipe.import(folder);
  say(
    `Pipe ${pipe.settings.name} has moved here with ${counted(tables.length, "table")}. The next poll carries on.`,
    "green",
  );
  say("The folder runs no more. Delete it once `walhouse status --check` passes here, and run no `teardown` there.");
}

export async function pause(pipe: Pipe): Promise<void> {
  await pipe.pause();
  say("Paused. The poller carries on, and changes wait on the queue: on AWS, for up to 14 days.");
}

export async function resume(pipe: Pipe): Promise<void> {
  await pipe.resume();
  say("Resumed.");
}

const ABOUT_ACCESS = [
  "Grants and row policies go by name, and the rows move to NAME__versions. Before you go on:",
  "- Whoever is granted SELECT on one of these tables, and not on the whole database, needs it on NAME__versions too.",
  "- Create each row policy of these tables on NAME__versions too, or its users will see every row there.",
];

export async function upgrade(pipe: Pipe, { yes }: { yes?: boolean }): Promise<void> {
  const planned = await pipe.upgrade({ dryRun: true });
  if (planned.upgraded.length > 0) {
    say(`These tables will be put behind views, with no copy: ${planned.upgraded.join(", ")}.`);
    for (const line of ABOUT_ACCESS) say(line, "yellow");
    if (!yes && !(await confirmed("Go on?"))) return complain("Nothing was changed. Answer yes, or pass --yes.");
  }
  const { upgraded, left } = await pipe.upgrade();
  for (const { table, reason } of left) complain(`${table} is left as it is: ${reason}`);
  if (left.length === 0)
    say(upgraded.length > 0 ? "Upgraded. Queries need no FINAL now." : "Nothing to upgrade.", "green");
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
