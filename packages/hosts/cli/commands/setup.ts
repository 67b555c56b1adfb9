// The commands that prepare a pipe: init, check and setup.
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { toProblem, WalhouseError } from "../../../common/errors.ts";
import { stopsSetup } from "../../../common/finding.ts";
import { DEFAULT_SETTINGS_FILE } from "../../../settings/file.ts";
import { hashesColumns } from "../../../settings/overrides.ts";
import { type CheckReport, fixScript } from "../../../tools/check/report.ts";
import type { InitReport } from "../../../tools/init/init.ts";
import type { Pipe } from "../../process/pipe.ts";
import { complain, remark, say, sayFinding, sayJson, sayLines } from "../terminal.ts";

/** Only one that is installed beside the project can be named by a path that others have too. */
function schemaFor(file: string): string | undefined {
  const schema = fileURLToPath(import.meta.resolve("walhouse/walhouse.schema.json"));
  const relative = path.relative(path.dirname(path.resolve(file)), schema);
  return relative.startsWith("..") ? undefined : `./${relative}`;
}

/** A name is only a hint, and `hash` needs a key, so this is for a person to take over. */
function proposeOverrides(overrides: InitReport["proposedOverrides"], file: string): void {
  const entries = Object.entries(overrides).map(([key, entry]) => `${JSON.stringify(key)}: ${JSON.stringify(entry)}`);
  if (entries.length === 0) return;
  const key = hashesColumns({ overrides }) ? ", and set WALHOUSE_HASH_KEY for `hash`" : "";
  remark(`To withhold them, put this into ${file} before the first sync${key}:`);
  remark('  "overrides": {');
  for (const [place, entry] of entries.entries()) remark(`    ${entry}${place < entries.length - 1 ? "," : ""}`);
  remark("  }");
}

/** The script alone goes to standard output, so that it can be saved or piped to psql. */
export async function init(pipe: Pipe): Promise<void> {
  const file = process.env.WALHOUSE_CONFIG || DEFAULT_SETTINGS_FILE;
  if (fs.existsSync(file)) throw new WalhouseError("SETTINGS_EXIST", `${file} already exists, and is not overwritten`);
  const { settings, notes, script, proposedOverrides } = await pipe.init();
  try {
    fs.writeFileSync(file, `${JSON.stringify({ $schema: schemaFor(file), ...settings }, null, 2)}\n`, { flag: "wx" });
  } catch (error) {
    throw new WalhouseError(
      "ENVIRONMENT_INVALID",
      `WALHOUSE_CONFIG: ${file} cannot be written: ${toProblem(error).message}`,
    );
  }
  remark(`Wrote ${file}, for ${settings.tables?.join(", ")}.`, "green");
  for (const note of notes) remark(note, "yellow");
  proposeOverrides(proposedOverrides, file);
  remark("Have a DBA run this script. Then run `walhouse check` and `walhouse setup`.");
  remark("");
  sayLines(script);
}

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
  if (options.json) sayJson(report);
  else if (options.sql) sayLines(fixScript(report));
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
  const isBlocked = findings.some(({ level }) => level === "error");
  say(`Pipe ${pipe.settings.name} is set up for ${listed || "no table yet"}.`, isBlocked ? "yellow" : "green");
  if (isBlocked) say("The tables that have an error above are not replicated until it is fixed.", "yellow");
}
