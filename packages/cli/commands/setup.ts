import { setTimeout as sleep } from "node:timers/promises";
import { qualified } from "../../core/settings/table-names.ts";
import { changeControl } from "../../pipeline/api/control.ts";
import type { Host } from "../../pipeline/api/host.ts";
import { preflight } from "../../pipeline/api/preflight.ts";
import type { PollResult } from "../../pipeline/poll/poll.ts";
import { complain, say, sayFinding } from "../terminal.ts";

export async function check({ runtime }: Host): Promise<void> {
  const { postgres, clickhouse } = await preflight(runtime);
  for (const [title, findings] of [
    ["Postgres", postgres],
    ["ClickHouse", clickhouse],
  ] as const) {
    say(title, "bold");
    findings.forEach(sayFinding);
  }
  const errors = [...postgres, ...clickhouse].filter((finding) => finding.level === "error").length;
  if (errors > 0) complain(`Not ready: ${errors} to fix.`);
  else say("Ready.", "green");
}

/** Makes one pass of the poller, which creates what is missing. Nothing is copied yet. */
export async function createPipe(host: Host): Promise<void> {
  await host.runtime.aws.provide();
  await changeControl(host.runtime, (control) => ({ ...control, tornDown: undefined }));
  host.triggers = false;
  try {
    while ((await host.call<PollResult>("poller", { once: true })).outcome === "busy") await sleep(200);
  } finally {
    host.triggers = true;
  }
}

export async function setup(host: Host): Promise<void> {
  const { runtime } = host;
  const findings = Object.values(await preflight(runtime)).flat();
  const errors = findings.filter((finding) => finding.level === "error");
  for (const { message, fix } of errors) complain(`${message}. Fix: ${fix}`);
  if (errors.length > 0) return;

  await createPipe(host);
  findings.filter((finding) => finding.level !== "ok").forEach(sayFinding);
  const tables = (await runtime.aws.poller.read()).body?.tables.filter((table) => !table.absent) ?? [];
  const listed = tables.length <= 20 ? tables.map(qualified).join(", ") : `${tables.length} tables`;
  say(`Pipe ${runtime.settings.name} is set up for ${listed || "no table yet"}.`, "green");
}
