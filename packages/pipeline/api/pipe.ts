import type { Telemetry } from "../../core/metrics.ts";
import { parseSettings, type Settings, type SettingsInput } from "../../core/settings/settings.ts";
import type { Migration } from "../../plan/migration-files.ts";
import type { Plan } from "../../plan/report.ts";
import { loadSettings } from "../../system/settings-file.ts";
import { changeControl } from "./control.ts";
import { Host } from "./host.ts";
import { type PlanOptions, plan } from "./plan.ts";
import { type Preflight, preflight } from "./preflight.ts";
import { type RefreshNotice, refresh } from "./refresh.ts";
import { type SetupReport, setup } from "./setup.ts";
import { readStatus, type Status } from "./status.ts";
import { type SyncOptions, type SyncReport, sync } from "./sync.ts";
import { type TeardownReport, teardown } from "./teardown.ts";
import { runTriggers } from "./triggers.ts";
import { type TableVerdict, type VerifyOptions, verify } from "./verify.ts";

/** The engine's API. Each method does what the command of its name does, with the functions in this process. */
export class Pipe {
  readonly #host: Host;

  constructor(host: Host) {
    this.#host = host;
  }

  get settings(): Settings {
    return this.#host.runtime.settings;
  }

  check(): Promise<Preflight> {
    return preflight(this.#host.runtime);
  }

  setup(): Promise<SetupReport> {
    return setup(this.#host);
  }

  sync(options: SyncOptions = {}): Promise<SyncReport> {
    return sync(this.#host, options);
  }

  /** Runs until `stop` resolves. `onError` gets each failed invocation's error; the next trigger tries again. */
  run(stop: Promise<unknown>, onError: (error: unknown) => void): Promise<void> {
    this.#host.onError = onError;
    return runTriggers(this.#host, stop);
  }

  status(): Promise<Status> {
    return readStatus(this.#host.runtime);
  }

  verify(tables: string[] = [], options: VerifyOptions = {}): Promise<TableVerdict[]> {
    return verify(this.#host, tables, options);
  }

  /** Takes the SQL of one migration, or several migrations in order. */
  plan(migrations: string | Migration[], options: PlanOptions = {}): Promise<Plan> {
    return plan(
      this.#host.runtime,
      typeof migrations === "string" ? [{ name: "migration", sql: migrations }] : migrations,
      options,
    );
  }

  refresh(tables: string[]): Promise<RefreshNotice[]> {
    return refresh(this.#host.runtime, tables);
  }

  pause(): Promise<void> {
    return changeControl(this.#host.runtime, (control) => ({ ...control, paused: true }));
  }

  resume(): Promise<void> {
    return changeControl(this.#host.runtime, (control) => ({ ...control, paused: false }));
  }

  teardown(): Promise<TeardownReport> {
    return teardown(this.#host.runtime);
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
  /** The folder of the embedded store. */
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
    env: stateDir ? { ...env, WALHOUSE_STATE_DIR: stateDir } : env,
    telemetry: { log: (...line) => telemetry?.log?.(...line), metric: (...point) => telemetry?.metric?.(...point) },
  });
  return new Pipe(host);
}
