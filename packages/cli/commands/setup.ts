import type { Pipe } from "../../pipeline/api/pipe.ts";
import { complain, say, sayFinding } from "../terminal.ts";

const MOST_TABLES_LISTED = 20;

export async function check(pipe: Pipe): Promise<void> {
  const { postgres, clickhouse } = await pipe.check();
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

export async function setup(pipe: Pipe): Promise<void> {
  const { done, findings, tables } = await pipe.setup();
  if (!done) {
    for (const { level, message, fix } of findings) if (level === "error") complain(`${message}. Fix: ${fix}`);
    return;
  }
  findings.filter((finding) => finding.level !== "ok").forEach(sayFinding);
  const listed = tables.length <= MOST_TABLES_LISTED ? tables.join(", ") : `${tables.length} tables`;
  say(`Pipe ${pipe.settings.name} is set up for ${listed || "no table yet"}.`, "green");
}
