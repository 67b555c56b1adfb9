import { Target } from "../clickhouse/target.ts";
import { WalhouseError } from "../common/errors.ts";
import { HashKey } from "../common/hash-key.ts";
import type { Telemetry } from "../common/metrics.ts";
import type { Services } from "../engine/extensions.ts";
import { type Driver, TUNING } from "../engine/resources.ts";
import type { Control, PipeConfig } from "../engine/stream/checkpoints.ts";
import { Source } from "../postgres/connection/source.ts";
import { findSettings } from "../settings/file.ts";
import { deployed } from "../settings/linked-pipe.ts";
import { hashesColumns } from "../settings/overrides.ts";
import { parseSettings, type Settings } from "../settings/schema.ts";
import { type DatabaseSide, urlVariable } from "../settings/urls.ts";
import { Handover } from "../state/handover.ts";
import { PipeState } from "../state/pipe-state.ts";
import type { Stores } from "../state/stores.ts";
import { EXTENSIONS } from "./extensions.ts";

export interface ServicesOptions {
  driver: Driver;
  telemetry: Telemetry;
  openStores: (pipe: string, env: NodeJS.ProcessEnv) => Stores;
  env?: NodeJS.ProcessEnv;
  /** These take the place of what the environment or a deployed stage says. */
  settings?: Settings;
  postgresUrl?: string;
  clickhouseUrl?: string;
  hashKey?: string;
  tuning?: Partial<typeof TUNING>;
}

/** One pipe's settings and connections, for either host. Each is opened on first use. */
export class PipeServices implements Services {
  readonly extensions = EXTENSIONS;
  readonly tuning: typeof TUNING;
  readonly driver: Driver;
  readonly handover: Handover;
  readonly telemetry: Telemetry;
  readonly env: NodeJS.ProcessEnv;
  settings: Settings;
  /** Gets what the state says of the pipe, whenever a function reads that. */
  onConfig: ((config: PipeConfig) => void) | undefined;
  /** From the state of a pipe that was imported. */
  importedOwner: string | undefined;
  readonly #options: ServicesOptions;
  #hashKey: HashKey | undefined;
  #source: Source | undefined;
  #target: Target | undefined;
  #stores: Stores | undefined;
  #state: PipeState | undefined;

  constructor(options: ServicesOptions) {
    const { driver, telemetry, env = process.env, tuning, settings } = options;
    this.settings = settings ?? findSettings(env) ?? parseSettings({});
    this.tuning = { ...TUNING, ...tuning };
    this.driver = driver;
    this.handover = new Handover(this.tuning.handoverBytes);
    this.telemetry = telemetry;
    this.env = env;
    this.#options = options;
  }

  get owner(): string {
    return this.importedOwner ?? [this.settings.name, deployed("service", this.env)].filter(Boolean).join(" of ");
  }

  get hashKey(): HashKey | undefined {
    return this.hashKeyFor(this.settings);
  }

  /** A key that no setting needs is not looked at. */
  hashKeyFor(settings: Settings): HashKey | undefined {
    if (!hashesColumns(settings)) return undefined;
    const key = this.#options.hashKey ?? deployed("hashKey", this.env) ?? this.env.WALHOUSE_HASH_KEY;
    if (key) this.#hashKey ??= new HashKey(key);
    return this.#hashKey;
  }

  get source(): Source {
    const { tls, copyConnections } = this.settings;
    this.#source ??= new Source(this.requireUrl("postgres"), tls.postgresCa, copyConnections, this.tuning.silenceMs);
    return this.#source;
  }

  get target(): Target {
    this.#target ??= new Target(this.requireUrl("clickhouse"), this.settings.tls.clickhouseCa);
    return this.#target;
  }

  get stores(): Stores {
    this.#stores ??= this.#options.openStores(this.settings.name, this.env);
    return this.#stores;
  }

  get state(): PipeState {
    this.#state ??= new PipeState(this.stores.state, this.tuning.leaseMs);
    return this.#state;
  }

  async readControl(): Promise<Control> {
    const wanted = (await this.state.control.head()) ?? {};
    this.importedOwner = wanted.owner;
    if (wanted.config) this.onConfig?.(wanted.config);
    return wanted;
  }

  urlOf(side: DatabaseSide): string | undefined {
    return (
      this.#options[`${side}Url`] ?? deployed(`${side}Url`, this.env) ?? (this.env[urlVariable(side)] || undefined)
    );
  }

  requireUrl(side: DatabaseSide): string {
    const url = this.urlOf(side);
    if (!url) throw new WalhouseError("ENVIRONMENT_INVALID", `${urlVariable(side)} is not set`);
    return url;
  }

  /** Another pipe on the same databases, with connections of its own. */
  another(differences: Pick<ServicesOptions, "settings" | "openStores">): PipeServices {
    return new PipeServices({ ...this.#options, ...differences });
  }

  /** Every call to a database that is under way fails. */
  async closeDatabases(): Promise<void> {
    await Promise.all([this.#source?.close(), this.#target?.close()]);
  }

  async close(): Promise<void> {
    await this.closeDatabases();
    this.#stores?.close();
  }
}
