import { stopsSetup } from "../../core/finding.ts";
import type { Pipe } from "../../pipeline/api/pipe.ts";
import type { Preflight } from "../../pipeline/api/preflight.ts";
import { checkReport, fixScript } from "../check-report.ts";
import { complain, say, sayFinding } from "../terminal.ts";

const MOST_TABLES_LISTED = 20;

function sayPreflight({ postgres, clickhouse }: Preflight): void {
  for (const [title, findings] of [
    ["Postgres", postgres],
    ["ClickHouse", clickhouse],
  ] as const) {
    say(title, "bold");
    findings.forEach(sayFinding);
  }
}

export async function check(pipe: Pipe, options: { json?: boolean; sql?: boolean }): Promise<void> {
  const preflight = await pipe.check();
  const report = checkReport(preflight);
  if (options.json) say(JSON.stringify(report, null, 2));
  else if (options.sql) say(fixScript(report));
  else {
    sayPreflight(preflight);
    if (report.ready) say("Ready.", "green");
    else complain(`Not ready: ${report.findings.filter(({ level }) => level === "error").length} to fix.`);
  }
  if (!report.ready) process.exitCode = 1;
}

export async function setup(pipe: Pipe): Promise<void> {
  const { done, findings, tables } = await pipe.setup();
  if (!done) {
    for (const { message, fix } of findings.filter(stopsSetup)) complain(`${message}. Fix: ${fix}`);
    return;
  }
  findings.filter((finding) => finding.level !== "ok").forEach(sayFinding);
  const listed = tables.length <= MOST_TABLES_LISTED ? tables.join(", ") : `${tables.length} tables`;
  say(`Pipe ${pipe.settings.name} is set up for ${listed || "no table yet"}.`, "green");
}
