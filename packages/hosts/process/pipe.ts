import { toProblem, WalhouseError } from "../../common/errors.ts";
import { problemFinding } from "../../common/finding.ts";
import type { Telemetry } from "../../common/metrics.ts";
import type { UpgradeReport } from "../../features/views/upgrade.ts";
import { loadSettings } from "../../settings/file.ts";
import { parseSettings, type Settings, type SettingsInput } from "../../settings/schema.ts";
import { embeddedStores } from "../../state/embedded/embedded-stores.ts";
import { preflight } from "../../tools/check/check.ts";
import { type CheckReport, checkReport } from "../../tools/check/report.ts";
import { type EraseOptions, type EraseReceipt, erase } from "../../tools/erase/erase.ts";
import { type InitReport, init } from "../../tools/init/init.ts";
import { type PlanOptions, plan } from "../../tools/plan/command.ts";
import type { Migration } from "../../tools/plan/migration-files.ts";
import type { Plan } from "../../tools/plan/report.ts";
import { type RefreshNotice, refresh } from "../../tools/refresh.ts";
import { setPaused } from "../../tools/saved-state.ts";
import { type SetupChange, type SetupReport, setup } from "../../tools/setup.ts";
import { type ColumnStatus, columnsOf } from "../../tools/status/columns.ts";
import { readSavedState } from "../../tools/status/facts.ts";
import { readStatus, type Status, type StatusOptions } from "../../tools/status/status.ts";
import { type SyncOptions, type SyncReport, syncNow } from "../../tools/sync.ts";
import { type TeardownReport, teardown } from "../../tools/teardown.ts";
import { type UpgradeOptions, upgrade } from "../../tools/upgrade.ts";
import { type TableVerdict, type VerifyOptions, verify } from "../../tools/verify/command.ts";
import type { Intent } from "./binding.ts";
import { Host } from "./host.ts";
import { type ImportReport, importState } from "./import-state.ts";
import { type RunOptions, runSchedules, serveUi, type UiOptions, untilAborted } from "./run.ts";

/** An error that is not one of walhouse's own is a fault in walhouse, and gets the code that says so. */
async function typed<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    const isAbort = cause instanceof Error && ["AbortError", "TimeoutError"].includes(cause.name);
    throw cause instanceof WalhouseError || isAbort
      ? cause
      : new WalhouseError("INTERNAL", toProblem(cause).message, { cause });
  }
}

/** The engine's API. Each method does what the command of its name does, with the functions in this process. */
export class Pipe {
  readonly #host: Host;

  constructor(host: Host) {
    this.#host = host;
  }

  get settings(): Settings {
    return this.#host.services.settings;
  }

  /** It writes no file. */
  init(): Promise<InitReport> {
    const { services } = this.#host;
    return typed(() => init(services, (settings) => services.another({ settings, openStores: embeddedStores })));
  }

  check(): Promise<CheckReport> {
    return typed(async () => {
      // What keeps the state from being read is found again by the checks, which say more.
      const problems = await this.#host.open("preview").catch(() => []);
      const { postgres, clickhouse } = await preflight(this.#host.services);
      return checkReport({
        postgres: [...postgres, ...problems.map((problem) => problemFinding(problem))],
        clickhouse,
      });
    });
  }

  setup(): Promise<SetupReport> {
    return this.#command("setup", (host, changes) => setup(host, changes));
  }

  sync(options: SyncOptions = {}): Promise<SyncReport> {
    return this.#command("run", (host) => syncNow(host, options));
  }

  run(options: RunOptions = {}): Promise<void> {
    return untilAborted(
      this.#command("run", (host) => runSchedules(host, options)),
      options.signal,
    );
  }

  ui(options: UiOptions = {}): Promise<void> {
    return typed(() => serveUi(this.#host, options));
  }

  status(options: StatusOptions = {}): Promise<Status> {
    return this.#command("read", ({ services }) => readStatus(services, options));
  }

  /** What the page shows of a table's columns. It takes the table's full name in Postgres. */
  columns(table: string): Promise<ColumnStatus[]> {
    return this.#command("read", async ({ services }) => columnsOf(await readSavedState(services), table));
  }

  verify(tables: string[] = [], options: VerifyOptions = {}): Promise<TableVerdict[]> {
    return this.#command("run", (host) => verify(host, tables, options));
  }

  /** Takes the SQL of one migration, or several migrations in order. */
  plan(migrations: string | Migration[], options: PlanOptions = {}): Promise<Plan> {
    const all = typeof migrations === "string" ? [{ name: "migration", sql: migrations }] : migrations;
    return this.#command("preview", ({ services }) => {
      const { shadowUrl = services.env.WALHOUSE_SHADOW_URL || undefined, signal } = options;
      return plan(services, services.requireUrl("postgres"), all, { shadowUrl, signal });
    });
  }

  refresh(tables: string[]): Promise<RefreshNotice[]> {
    return this.#command("read", ({ services }) => refresh(services, tables));
  }

  erase(table: string, options: EraseOptions): Promise<EraseReceipt> {
    return this.#command("run", (host) => erase(host, table, options));
  }

  upgrade(options: UpgradeOptions = {}): Promise<UpgradeReport> {
    return this.#command("run", (host) => upgrade(host, options));
  }

  /** Takes over the pipe whose state is in a folder, with no new copy. */
  import(stateDir: string): Promise<ImportReport> {
    return this.#command("control", ({ services }) => importState(services, stateDir));
  }

  pause(): Promise<void> {
    return this.#command("control", ({ services }) => setPaused(services, true));
  }

  resume(): Promise<void> {
    return this.#command("control", ({ services }) => setPaused(services, false));
  }

  teardown(): Promise<TeardownReport> {
    return this.#command("control", ({ services }) => teardown(services));
  }

  close(): Promise<void> {
    return this.#host.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #command<T>(intent: Intent, work: (host: Host, changes: SetupChange[]) => Promise<T>): Promise<T> {
    return typed(async () => {
      const changes = await this.#host.open(intent);
      try {
        return await work(this.#host, changes);
      } catch (error) {
        if (intent === "run" || intent === "setup") await this.#host.abandon();
        throw error;
      }
    });
  }
}

/** What is left out comes from the environment, as it does for the CLI. */
export interface PipeOptions {
  postgresUrl?: string;
  clickhouseUrl?: string;
  /** The key of the `hash` setting. */
  hashKey?: string;
  /** What `walhouse.json` would hold, or the path of such a file. */
  settings?: SettingsInput | string;
  /** The folder of the embedded store, which is then used whatever the environment names. */
  stateDir?: string;
  /** Gets the log lines and the metrics. Without it, nothing is printed. */
  telemetry?: Partial<Telemetry>;
  /** Takes the place of `process.env`. */
  env?: Record<string, string | undefined>;
}

/** It connects to nothing until a method is called. Every method fails with a `WalhouseError`. */
export function createPipe({ settings, stateDir, telemetry, env = process.env, ...secrets }: PipeOptions = {}): Pipe {
  const host = new Host({
    ...secrets,
    settings: typeof settings === "string" ? loadSettings(settings) : settings && parseSettings(settings),
    ...(stateDir ? { env: { ...env, WALHOUSE_STATE_DIR: stateDir }, embedded: true } : { env }),
    telemetry: { log: (...line) => telemetry?.log?.(...line), metric: (...point) => telemetry?.metric?.(...point) },
  });
  return new Pipe(host);
}
