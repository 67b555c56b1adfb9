import { createRequire } from "node:module";
import { Command, Option } from "commander";
import { explain, toProblem, WalhouseError } from "../../common/errors.ts";
import { growHeapFreely } from "../../common/heap.ts";
import type { Pipe, PipeOptions } from "../process/pipe.ts";
import type { DevFlags } from "./commands/dev.ts";
import { erase } from "./commands/erase.ts";
import { parseFailOn, parseList, plan } from "./commands/plan.ts";
import { importState, pause, refresh, resume, run, sync, tearDown, ui, upgrade } from "./commands/run.ts";
import { check, init, setup } from "./commands/setup.ts";
import { status } from "./commands/status.ts";
import { verify } from "./commands/verify.ts";
import { logFailure, logTelemetry } from "./log.ts";
import { complain, remarkingTelemetry, remarkStack, terminalTelemetry } from "./terminal.ts";

/** The engine is loaded only when a command runs, since the clients take a while to import. */
function withPipe<Args extends unknown[]>(
  work: (pipe: Pipe, ...args: Args) => Promise<void>,
  options: PipeOptions = {},
): (...args: Args) => Promise<void> {
  return async (...args) => {
    const { createPipe } = await import("../process/pipe.ts");
    const pipe = createPipe({ telemetry: terminalTelemetry, ...options });
    await work(pipe, ...args).finally(() => pipe.close());
  };
}

/** For a command that runs until it is stopped. All that it prints is a line of its log. */
const withLog =
  <Flags>(work: (pipe: Pipe, flags: Flags) => Promise<void>) =>
  (flags: Flags): Promise<void> =>
    withPipe(work, { telemetry: logTelemetry })(flags).catch(logFailure);

const maxLag = (): Option =>
  new Option("--max-lag <seconds>", "how far behind the pipe or a table may be, and count as healthy").argParser(
    Number,
  );

const manifest: { version: string } = createRequire(import.meta.url)("walhouse/package.json");

const program = new Command("walhouse")
  .description("Keeps ClickHouse tables equal to PostgreSQL tables, through migrations.")
  .version(manifest.version)
  .showHelpAfterError();
const command = (usage: string, description: string): Command => program.command(usage).description(description);

command("demo", "take a short tour on a temporary local stack").action(async () =>
  (await import("./commands/demo.ts")).demo(),
);
command("dev", "start the local stack and a pipe, and serve the status page of a live demo")
  .option("--dir <folder>", "where to keep the data and write the env file", ".walhouse")
  .option("--idle", "start the stack alone")
  .option("--no-demo", "serve the page of your own pipe, and run no demo")
  .option("--listen <[host:]port>", "where to serve the page (default: 127.0.0.1:9477, or any free port)")
  .action(async (flags: DevFlags) => (await import("./commands/dev.ts")).dev(flags).catch(logFailure));
command("init", "write a walhouse.json that fits the database, and print the script for its DBA").action(
  withPipe(init, { settings: {} }),
);
command("check", "check both databases, and print the fix for each finding")
  .option("--json", "print the findings as JSON")
  .addOption(new Option("--sql", "print the fixes as one script for psql").conflicts("json"))
  .action(withPipe(check));
command("setup", "create the publication and the slot").action(withPipe(setup));
command("sync", "run until all that is committed now is in ClickHouse").action(withPipe(sync));
command("run", "keep ClickHouse up to date until stopped")
  .option("--listen <[host:]port>", "serve the status page, /metrics, /healthz and /status.json")
  .addOption(maxLag())
  .action(withLog(run));
command("ui", "serve the status page, /metrics and /healthz for a pipe that runs elsewhere")
  .option("--listen <[host:]port>", "where to serve them (default: 127.0.0.1:9477)")
  .addOption(maxLag())
  .action(withLog(ui));
command("status", "show the lag, and each table's state")
  .option("--check", "give only the health rules that fail, and exit with 1 if any does")
  .addOption(maxLag())
  .option("--json", "print JSON, with each table's history")
  .action(withPipe(status));
command("verify [tables...]", "compare the contents of the two databases")
  .option("--repair", "mend the rows that differ")
  .action(withPipe(verify));
command("plan [files...]", "say what migrations would do to the pipe; with no file, read standard input")
  .option("--json", "print the plan as JSON")
  .option(
    "--fail-on <findings>",
    "also fail on: copy (existing rows are copied), clear (a new column is copied in the clear), sensitive (only one whose name suggests personal data or a secret)",
    parseFailOn,
  )
  .option("--allow <columns>", "new columns that may be copied in the clear, such as orders.note or *_id", parseList)
  .action(withPipe(plan));
command("refresh <tables...>", "ask for a new copy").action(withPipe(refresh));
command("erase <table>", "remove every stored trace of rows that Postgres has deleted")
  .requiredOption("--where <sql>", "a ClickHouse condition that some version of each row meets")
  .option("--yes", "do not ask first")
  .option("--json", "print the receipt as JSON")
  .action(withPipe(erase, { telemetry: remarkingTelemetry }));
command("upgrade", "put the tables of an earlier release behind views")
  .option("--yes", "do not ask first")
  .action(withPipe(upgrade));
command("import <folder>", "under `sst shell`, take over a pipe that ran in one process, with no new copy").action(
  withPipe(importState),
);
command("pause", "stop writing to ClickHouse; changes wait on the queue").action(withPipe(pause));
command("resume", "write to ClickHouse again").action(withPipe(resume));
command("teardown", "drop the slot, the publication and the state; keep the ClickHouse data")
  .option("--yes", "do not ask first")
  .action(withPipe(tearDown));

growHeapFreely();
await program.parseAsync().catch((error: unknown) => {
  const problem = toProblem(error);
  complain(explain(problem));
  if (problem.code === "INTERNAL") remarkStack(error instanceof WalhouseError ? (error.cause ?? error) : error);
});
