import { WalhouseError } from "../../../common/errors.ts";
import { type Migration, readMigration, readMigrationFiles } from "../../../tools/plan/migration-files.ts";
import { planFails } from "../../../tools/plan/report.ts";
import type { Pipe } from "../../process/pipe.ts";
import { planLines } from "../plan-report.ts";
import { say, sayJson, stopSignal } from "../terminal.ts";

const INTERRUPTED = 130;

async function migrationsIn(files: string[]): Promise<Migration[]> {
  if (files.length === 0 && process.stdin.isTTY)
    throw new WalhouseError("MIGRATION_UNREADABLE", "No file is named, and nothing is piped in");
  if (files.length > 0 && !files.includes("-")) return readMigrationFiles(files);
  const migrations: Migration[] = [];
  for (const file of files.length > 0 ? files : ["-"])
    migrations.push(
      ...(file === "-" ? [await readMigration("stdin", process.stdin)] : await readMigrationFiles([file])),
    );
  return migrations;
}

export async function plan(
  pipe: Pipe,
  files: string[],
  { json, failOn }: { json?: boolean; failOn?: "copy" },
): Promise<void> {
  const migrations = await migrationsIn(files);
  const interruption = new AbortController();
  void stopSignal().then(() => interruption.abort());
  try {
    const result = await pipe.plan(migrations, { signal: interruption.signal });
    if (json) sayJson(result);
    else for (const line of planLines(result)) say(...line);
    if (planFails(result, failOn)) process.exitCode = 1;
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    process.exitCode = INTERRUPTED;
  }
}
