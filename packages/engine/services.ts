import { Target } from "../clickhouse/target.ts";
import { WalhouseError } from "../common/errors.ts";
import type { Telemetry } from "../common/metrics.ts";
import type { Driver } from "../hosts/lambda/driver.ts";
import { COUNTERS_LATE_MS } from "../modes/reload/state.ts";
import { Source } from "../postgres/connection/source.ts";
import type { SlotCall } from "../postgres/replication/decoding.ts";
import type { Published } from "../postgres/replication/row-filter.ts";
import { loadSettings } from "../settings/file.ts";
import { deployed } from "../settings/linked-pipe.ts";
import type { Settings } from "../settings/schema.ts";
import { PipeState } from "../state/pipe-state.ts";
import type { Stores } from "../state/stores.ts";
import { type PollerCheckpoint, streamsAppends } from "./stream/checkpoints.ts";
import type { TableState } from "./table/table-state.ts";

const MIB = 1024 * 1024;

/** Sizes and times that are not settings. Tests shrink them to reach every boundary. */
export const TUNING = {
  /** Also how long a received message stays hidden. */
  leaseMs: 12_000,
  /** A function takes on no new step with less than this left. */
  marginMs: 150_000,
  /** WAL per slot call, at the least. Nothing is queued until Postgres has decoded all of it. */
  windowBytes: 48 * MIB,
  segmentBytes: 24 * MIB,
  /** Heap and TOAST per copy chunk, at the most. */
  chunkBytes: 32 * MIB,
  /** Heap and TOAST of the largest table with no key. It is read under one snapshot, within one invocation. */
  snapshotBytes: 10 * 1024 * MIB,
  countersLateMs: COUNTERS_LATE_MS,
  parallelTables: 4,
  /** How long the creation of a slot waits for open transactions. */
  slotWaitMs: 50_000,
  insertBytes: 32 * MIB,
};

export interface ServicesOptions {
  driver: Driver;
  telemetry: Telemetry;
  openStores: (pipe: string, env: NodeJS.ProcessEnv) => Stores;
  env?: NodeJS.ProcessEnv;
  /** These take the place of what the environment or a deployed stage says. */
  settings?: Settings;
  postgresUrl?: string;
  clickhouseUrl?: string;
  tuning?: Partial<typeof TUNING>;
}

/** One pipe's settings and connections. The databases are opened on first use, since no function needs all. */
export class Services {
  readonly settings: Settings;
  readonly tuning: typeof TUNING;
  readonly driver: Driver;
  readonly telemetry: Telemetry;
  readonly env: NodeJS.ProcessEnv;
  readonly #services: ServicesOptions;
  #source: Source | undefined;
  #target: Target | undefined;
  #stores: Stores | undefined;
  #state: PipeState | undefined;

  constructor(services: ServicesOptions) {
    const { driver, telemetry, env = process.env, tuning, settings } = services;
    this.settings = settings ?? loadSettings(env.WALHOUSE_CONFIG, env);
    this.tuning = { ...TUNING, ...tuning };
    this.driver = driver;
    this.telemetry = telemetry;
    this.env = env;
    this.#services = services;
  }

  /** Another pipe on the same databases, with connections of its own. */
  another(differences: Pick<ServicesOptions, "settings" | "openStores">): Services {
    return new Services({ ...this.#services, ...differences });
  }

  /** Marks this pipe's ClickHouse tables. With the stage in it, two stages cannot take each other's. */
  get owner(): string {
    return [this.settings.name, deployed("service", this.env)].filter(Boolean).join(" of ");
  }

  get postgresUrl(): string {
    return this.#url("postgresUrl", "WALHOUSE_POSTGRES_URL");
  }

  get source(): Source {
    this.#source ??= new Source(this.postgresUrl, this.settings.tls.postgresCa, this.settings.copyConnections);
    return this.#source;
  }

  get target(): Target {
    this.#target ??= new Target(this.#url("clickhouseUrl", "WALHOUSE_CLICKHOUSE_URL"), this.settings.tls.clickhouseCa);
    return this.#target;
  }

  get stores(): Stores {
    this.#stores ??= this.#services.openStores(this.settings.name, this.env);
    return this.#stores;
  }

  get state(): PipeState {
    this.#state ??= new PipeState(this.stores.state, this.tuning.leaseMs);
    return this.#state;
  }

  async close(): Promise<void> {
    await Promise.all([this.#source?.close(), this.#target?.close()]);
    this.#stores?.close();
  }

  #url(key: "postgresUrl" | "clickhouseUrl", variable: string): string {
    const url = this.#services[key] ?? deployed(key, this.env) ?? this.env[variable];
    if (!url) throw new WalhouseError("ENVIRONMENT_INVALID", `${variable} is not set`);
    return url;
  }
}

/** One run of a function. */
export interface Invocation {
  services: Services;
  /** The time until it must take on no more work. Below zero, it stops at the next saved step. */
  timeLeftMs: () => number;
}

/** A large transaction cannot be decoded in parts, so a slot call may run until shortly before the function must end. */
export const slotCall = ({ services, timeLeftMs }: Invocation, checkpoint?: PollerCheckpoint): SlotCall => ({
  pipe: services.settings.name,
  appends: checkpoint && streamsAppends(checkpoint),
  timeoutMs: Math.max(timeLeftMs(), 0) + services.tuning.marginMs / 3,
});

/** Raises the alarm, and logs the cause for whoever answers it. */
export function reportGap({ telemetry }: Services, cause: string): void {
  telemetry.metric("Gaps", 1);
  telemetry.log("warn", `Changes were missed: ${cause}`);
}

/** What a read of a replica's table in Postgres goes by. */
export const publishedOf = ({ name }: Settings, { oid, keyless }: TableState, identity?: string): Published => ({
  pipe: name,
  oid,
  identity,
  needsNoPublication: keyless?.appends === false,
});
