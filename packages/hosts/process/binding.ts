// A command may be run from any folder, with any settings file or none, and with any URLs. The pipe's own settings and
// databases are stored in its state. This holds the one against the other before a command does anything.

import type { Target } from "../../clickhouse/target.ts";
import type { Problem } from "../../common/errors.ts";
import { hasCode, isTransient, WalhouseError } from "../../common/errors.ts";
import { someNames } from "../../common/finding.ts";
import { changeControl, refuseOthersSlot } from "../../engine/capture/release.ts";
import type { PipeConfig, PollerCheckpoint } from "../../engine/stream/checkpoints.ts";
import { liftedBy } from "../../features/withholding/lifting.ts";
import { DATABASE_ID } from "../../postgres/replication/row-filter.ts";
import { readSlot, slotName } from "../../postgres/replication/slot.ts";
import { linkedSettings } from "../../settings/file.ts";
import { deployed } from "../../settings/linked-pipe.ts";
import type { Settings } from "../../settings/schema.ts";
import { parseSettings } from "../../settings/schema.ts";
import type { Side } from "../../settings/urls.ts";
import { addressOf, SIDES, urlVariable } from "../../settings/urls.ts";
import { embeddedPipes } from "../../state/embedded/embedded-stores.ts";
import { savedCatalog, unlessNotSetUp } from "../../tools/saved-state.ts";
import type { PipeServices } from "../services.ts";
/** What a command is about to do. */
export type Intent =
  /** It may change all that is stored: let in what was withheld, and take over other databases. */
  | "setup"
  /** It runs the functions, so its settings become the pipe's. */
  | "run"
  /** It reads the state, or asks for a refresh. */
  | "read"
  /** It pauses or ends the pipe, which no settings file should stand in the way of. */
  | "control"
  /** It tries settings out, and stores nothing. */
  | "preview";

const SIDE_NAMES = { postgres: "Postgres", clickhouse: "ClickHouse" };

const OTHER_PIPES = `SELECT substr(slot_name, length($1) + 1) AS name FROM pg_replication_slots
  WHERE starts_with(slot_name, $1) AND slot_name <> $2 AND database = current_database()`;

const clickhouseIdOf = async (target: Target): Promise<string | undefined> =>
  (
    await target.query<{ id: string }>(
      "SELECT toString(uuid) AS id FROM system.databases WHERE name = currentDatabase()",
    )
  )[0]?.id;

/** With no file to name the pipe, it is the one that has its state here. */
export function nameOfOnlyPipe(env: NodeJS.ProcessEnv): string | undefined {
  const names = embeddedPipes(env);
  return names.length === 1 ? names[0] : undefined;
}

export class Binding {
  readonly #services: PipeServices;
  /** From a file, or from the caller. */
  readonly #given: Settings | undefined;
  /** What a deploy has linked takes the place of what is stored, and no command changes it. */
  readonly #deployed: PipeConfig | undefined;
  /** The pipe's addresses when this command last found that its URLs lead to the same databases. */
  #accepted: PipeConfig["addresses"] | undefined;

  constructor(services: PipeServices, given: Settings | undefined, onStage: boolean) {
    this.#services = services;
    this.#given = given;
    const settings = onStage ? linkedSettings(services.env) : undefined;
    const linked = (side: Side): string | undefined => {
      const url = deployed(`${side}Url`, services.env);
      return url && addressOf(url, side);
    };
    this.#deployed = settings && {
      settings: JSON.stringify(settings),
      addresses: { postgres: linked("postgres"), clickhouse: linked("clickhouse") },
    };
    if (!this.#deployed) services.onConfig = (config) => this.#follow(config);
  }

  /** Settles the settings that the command runs with. It returns what `setup` would change, and only a preview may. */
  async open(intent: Intent): Promise<Problem[]> {
    const { state, telemetry } = this.#services;
    const [saved, checkpoint] = await unlessNotSetUp(
      () => Promise.all([state.control.head(), state.poller.head()]),
      [],
    );
    const config = this.#deployed ?? saved?.config;
    const stored = config && parseSettings(JSON.parse(config.settings), "the pipe's settings");
    const ignoresGiven = this.#deployed && intent !== "preview";
    if (ignoresGiven && this.#given && JSON.stringify(this.#given) !== config?.settings)
      telemetry.log("warn", "The deployed settings are used: on a stage, only a deploy changes them");
    this.#services.settings = (ignoresGiven ? undefined : this.#given) ?? stored ?? this.#services.settings;

    const mayChange = intent === "preview" || (intent === "setup" && !this.#deployed);
    const problems = [
      ...(await this.#moves(config, checkpoint, intent === "read" || mayChange)),
      ...(intent === "control" || !(config || checkpoint) ? [] : await this.#lifts(stored)),
    ];
    if (problems[0] && !mayChange) throw new WalhouseError(problems[0].code, problems[0].message);
    if (intent === "run" && !checkpoint) await this.#refuseStrayStart(config !== undefined);
    if (intent !== "preview") this.#accepted = config?.addresses;
    return problems;
  }

  /** Makes the stores, and stores what `open` has settled. Only `setup` replaces an address. */
  async store(intent: "setup" | "run"): Promise<void> {
    const services = this.#services;
    const settings = JSON.stringify(services.settings);
    await services.stores.provide();
    const saved = await services.state.control.head();
    if (this.#deployed || (intent === "run" && (saved?.tornDown || saved?.config?.settings === settings))) return;
    const kept = intent === "run" ? saved?.config : undefined;
    const addresses = kept?.addresses ?? {
      postgres: this.#addressOf("postgres"),
      clickhouse: this.#addressOf("clickhouse"),
    };
    // The poller must get going even while ClickHouse is down. Without the id, only this address is accepted.
    const clickhouseId =
      kept?.clickhouseId ?? (await Promise.try(() => clickhouseIdOf(services.target)).catch(() => undefined));
    this.#accepted = addresses;
    await changeControl(services, (wanted) => ({ ...wanted, config: { settings, addresses, clickhouseId } }));
  }

  /** A long `run` must not undo what a later command has stored. */
  #follow({ settings, addresses }: PipeConfig): void {
    const moved = SIDES.find((side) => ![this.#accepted?.[side], this.#addressOf(side)].includes(addresses[side]));
    if (moved)
      throw new WalhouseError(
        "DATABASE_MISMATCH",
        `The pipe has since been set up for ${SIDE_NAMES[moved]} at ${addresses[moved]}`,
      );
    if (settings !== JSON.stringify(this.#services.settings))
      this.#services.settings = parseSettings(JSON.parse(settings));
  }

  #addressOf(side: Side): string | undefined {
    const url = this.#services.urlOf(side);
    return url && addressOf(url, side);
  }

  async #lifts(stored: Settings | undefined): Promise<Problem[]> {
    const services = this.#services;
    if (JSON.stringify(stored) === JSON.stringify(services.settings)) return [];
    const lifted = liftedBy(stored, services.settings, (await savedCatalog(services)).entries);
    return lifted.length > 0
      ? [{ code: "EXCLUSION_LIFTED", message: `These settings let in what the pipe withholds: ${lifted.join(", ")}` }]
      : [];
  }

  /** A restored copy has the ids of its original, but not its slot. */
  async #isSameDatabase(
    side: Side,
    config: PipeConfig | undefined,
    checkpoint: PollerCheckpoint | undefined,
  ): Promise<boolean> {
    const services = this.#services;
    if (side === "clickhouse")
      return config?.clickhouseId !== undefined && config.clickhouseId === (await clickhouseIdOf(services.target));
    return services.source.session(async (session) => {
      const { id } = await session.one<{ id: string }>(`SELECT (${DATABASE_ID}) AS id`);
      const hasSlot = !config || (await readSlot(session, services.settings.name)) !== undefined;
      return id === (checkpoint?.identity?.database ?? (config ? undefined : id)) && hasSlot;
    });
  }

  /** Whatever is at the pipe's own address is its database. Another address may be another way to the same one. */
  async #moves(
    config: PipeConfig | undefined,
    checkpoint: PollerCheckpoint | undefined,
    mayBeDown: boolean,
  ): Promise<Problem[]> {
    const problems: Problem[] = [];
    for (const side of SIDES) {
      const own = config?.addresses[side];
      const isKnown = own !== undefined || (side === "postgres" && checkpoint !== undefined);
      try {
        const address = isKnown ? this.#addressOf(side) : undefined;
        if (!address || address === own || (await this.#isSameDatabase(side, config, checkpoint))) continue;
        const message = `${urlVariable(side)} leads to ${address}, which is not the database of pipe ${this.#services.settings.name}`;
        problems.push({ code: "DATABASE_MISMATCH", message: own ? `${message}; that is at ${own}` : message });
      } catch (error) {
        // The command meets the same error, and reports it in its own way.
        if (!mayBeDown && (own || !isTransient(error))) throw error;
      }
    }
    return problems;
  }

  /** A command in the wrong folder finds no state. It must not start a second pipe, with none of the first's exclusions. */
  async #refuseStrayStart(hasStoredSettings: boolean): Promise<void> {
    const services = this.#services;
    await refuseOthersSlot(services).catch((error: unknown) =>
      hasCode(error, "SLOT_TAKEN") ? Promise.reject(error) : undefined,
    );
    if (this.#given || hasStoredSettings) return;
    const others = await services.source.query<{ name: string }>(OTHER_PIPES, [
      slotName(""),
      slotName(services.settings.name),
    ]);
    if (others.length === 0) return;
    throw new WalhouseError(
      "NOT_SET_UP",
      `There is no settings file and no state here, and the database has the pipe ${someNames(others.map(({ name }) => name))}. Run this in that pipe's folder, unless a second pipe is wanted`,
    );
  }
}
