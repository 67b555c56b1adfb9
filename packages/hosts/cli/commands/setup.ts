import { stopsSetup } from "../../../common/finding.ts";
import { type CheckReport, fixScript } from "../../../tools/check/report.ts";
import type { Pipe } from "../../process/pipe.ts";
import { complain, say, sayFinding } from "../terminal.ts";

const MOST_TABLES_LISTED = 20;

const SIDES = { postgres: "Postgres", clickhouse: "ClickHouse" };

function sayFindings({ findings }: CheckReport): void {
  for (const [side, title] of Object.entries(SIDES)) {
    say(title, "bold");
    findings.filter((finding) => finding.side === side).forEach(sayFinding);
  }
}

export async function check(pipe: Pipe, options: { json?: boolean; sql?: boolean }): Promise<void> {
  const report = await pipe.check();
  if (options.json) say(JSON.stringify(report, null, 2));
  else if (options.sql) say(fixScript(report));
  else {
    sayFindings(report);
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
