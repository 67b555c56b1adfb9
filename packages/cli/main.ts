import { Command } from "commander";
import { explain, toProblem } from "../core/errors.ts";
import type { Host } from "../pipeline/api/host.ts";
import { complain, terminalTelemetry } from "./terminal.ts";

// Each command loads only what it uses: the clients take a while to import.
async function withHost(work: (host: Host) => Promise<void>): Promise<void> {
  const { Host } = await import("../pipeline/api/host.ts");
  const host = new Host({ telemetry: terminalTelemetry });
  try {
    await work(host);
  } finally {
    await host.close();
  }
}

const program = new Command("walhouse")
  .description("Keeps ClickHouse tables equal to PostgreSQL tables, through migrations.")
  .showHelpAfterError();
const command = (usage: string, description: string): Command => program.command(usage).description(description);

command("demo", "take a short tour on a temporary local stack").action(async () =>
  (await import("./commands/demo.ts")).demo(),
);
command("dev", "start the local stack and the pipeline")
  .option("--dir <folder>", "where to keep the data and write the env file", ".walhouse")
  .option("--idle", "start the stack alone")
  .action(async (options: { dir: string; idle?: boolean }) => (await import("./commands/dev.ts")).dev(options));
command("check", "check both databases, and print the fix for each finding").action(() =>
  withHost(async (host) => (await import("./commands/setup.ts")).check(host)),
);
command("setup", "create the publication and the slot").action(() =>
  withHost(async (host) => (await import("./commands/setup.ts")).setup(host)),
);
command("sync", "run until all that is committed now is in ClickHouse").action(() =>
  withHost(async (host) => (await import("./commands/sync.ts")).sync(host)),
);
command("run", "run the functions on their triggers until stopped").action(() =>
  withHost(async (host) => (await import("./commands/run.ts")).run(host)),
);
command("status", "show the lag, and each table's state")
  .option("--json", "print JSON, with each table's history")
  .action((options: { json?: boolean }) =>
    withHost(async (host) => (await import("./commands/status.ts")).status(host, options)),
  );
command("verify [tables...]", "compare the contents of the two databases").action((tables: string[]) =>
  withHost(async (host) => (await import("./commands/verify.ts")).verify(host, tables)),
);
command("refresh <tables...>", "ask for a new copy").action((tables: string[]) =>
  withHost(async (host) => (await import("./commands/control.ts")).refresh(host, tables)),
);
command("pause", "stop writing to ClickHouse; changes wait on the queue").action(() =>
  withHost(async (host) => (await import("./commands/control.ts")).setPaused(host, true)),
);
command("resume", "write to ClickHouse again").action(() =>
  withHost(async (host) => (await import("./commands/control.ts")).setPaused(host, false)),
);
command("teardown", "drop the slot, the publication and the state; keep the ClickHouse data")
  .option("--yes", "do not ask first")
  .action((options: { yes?: boolean }) =>
    withHost(async (host) => (await import("./commands/control.ts")).tearDown(host, options)),
  );

await program.parseAsync().catch((error: unknown) => {
  const problem = toProblem(error);
  complain(explain(problem));
  if (problem.code === "INTERNAL") console.error(error);
});
