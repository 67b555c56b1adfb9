import { toProblem, WalhouseError } from "../../common/errors.ts";
import type { Telemetry } from "../../common/metrics.ts";
import { loadSettings } from "../../settings/file.ts";
import { parseSettings, type Settings, type SettingsInput } from "../../settings/schema.ts";
import { embeddedStores } from "../../state/embedded/embedded-stores.ts";
import { preflight } from "../../tools/check/check.ts";
import { type CheckReport, checkReport } from "../../tools/check/report.ts";
import { type InitReport, init } from "../../tools/init.ts";
import { type PlanOptions, plan } from "../../tools/plan/command.ts";
import type { Migration } from "../../tools/plan/migration-files.ts";
import type { Plan } from "../../tools/plan/report.ts";
import { type RefreshNotice, refresh } from "../../tools/refresh.ts";
import { changeControl } from "../../tools/saved-state.ts";
import { type SetupReport, setup } from "../../tools/setup.ts";
import { readStatus, type Status } from "../../tools/status/status.ts";
import { type SyncOptions, type SyncReport, sync } from "../../tools/sync.ts";
import { type TeardownReport, teardown } from "../../tools/teardown.ts";
import { type TableVerdict, type VerifyOptions, verify } from "../../tools/verify/command.ts";
import { Host } from "./host.ts";
import { type RunOptions, runTriggers } from "./run.ts";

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
    return typed(() => init(this.#host.services));
  }

  check(): Promise<CheckReport> {
    return typed(async () => checkReport(await preflight(this.#host.services)));
  }

  setup(): Promise<SetupReport> {
    return typed(() => setup(this.#host));
  }

  sync(options: SyncOptions = {}): Promise<SyncReport> {
    return typed(() => sync(this.#host, options));
  }

  run(options: RunOptions = {}): Promise<void> {
    return typed(() => runTriggers(this.#host, options));
  }

  status(): Promise<Status> {
    return typed(() => readStatus(this.#host.services));
  }

  verify(tables: string[] = [], options: VerifyOptions = {}): Promise<TableVerdict[]> {
    return typed(() => verify(this.#host, tables, options));
  }

  /** Takes the SQL of one migration, or several migrations in order. */
  plan(migrations: string | Migration[], options: PlanOptions = {}): Promise<Plan> {
    const all = typeof migrations === "string" ? [{ name: "migration", sql: migrations }] : migrations;
    return typed(() => plan(this.#host.services, all, options));
  }

  refresh(tables: string[]): Promise<RefreshNotice[]> {
    return typed(() => refresh(this.#host.services, tables));
  }

  pause(): Promise<void> {
    return typed(() => changeControl(this.#host.services, (control) => ({ ...control, paused: true })));
  }

  resume(): Promise<void> {
    return typed(() => changeControl(this.#host.services, (control) => ({ ...control, paused: false })));
  }

  teardown(): Promise<TeardownReport> {
    return typed(() => teardown(this.#host.services));
  }

  close(): Promise<void> {
    return this.#host.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** What is left out comes from the environment, as it does for the CLI. */
export interface PipeOptions {
  postgresUrl?: string;
  clickhouseUrl?: string;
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
export function createPipe({ settings, stateDir, telemetry, env = process.env, ...urls }: PipeOptions = {}): Pipe {
  const host = new Host({
    ...urls,
    settings: typeof settings === "string" ? loadSettings(settings) : settings && parseSettings(settings),
    ...(stateDir ? { env: { ...env, WALHOUSE_STATE_DIR: stateDir }, openStores: embeddedStores } : { env }),
    telemetry: { log: (...line) => telemetry?.log?.(...line), metric: (...point) => telemetry?.metric?.(...point) },
  });
  return new Pipe(host);
}
