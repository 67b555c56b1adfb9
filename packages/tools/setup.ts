import type { Problem } from "../common/errors.ts";
import { type Finding, stopsSetup } from "../common/finding.ts";
import { changeControl, untilFree } from "../engine/capture/release.ts";
import type { PollResult } from "../engine/schedule/poll.ts";
import { slotName } from "../postgres/replication/slot.ts";
import { qualified } from "../settings/table-names.ts";
import type { DatabaseSide } from "../settings/urls.ts";
import { preflight } from "./check/check.ts";
import type { LocalHost } from "./local-host.ts";
import { savedCatalog } from "./saved-state.ts";

/** What only `setup` may change: it lets in what was withheld, takes a new hash key, or takes over the database on one `side`. */
export interface SetupChange extends Problem {
  side?: DatabaseSide;
}

export interface SetupReport {
  /** False if an error concerns the whole pipe. Nothing was created then. */
  done: boolean;
  findings: Finding[];
  tables: string[];
}

/** Makes one pass of the poller, which creates what is missing. Nothing is copied yet. */
export async function provision(host: LocalHost): Promise<void> {
  await host.provide("setup");
  const hashedWith = host.services.hashKey?.fingerprint;
  await changeControl(host.services, (wanted) => ({ ...wanted, hashedWith, tornDown: undefined }));
  host.triggers = false;
  try {
    await untilFree(async () => (await host.call<PollResult>("poller", { trigger: "request" })).outcome);
  } finally {
    host.triggers = true;
  }
}

function reportChange({ code, message, side }: SetupChange, pipe: string): Finding {
  if (code === "HASH_KEY_CHANGED")
    return { level: "warning", message: "The pipe has taken the new hash key, and copies its hashed tables again" };
  if (!side) return { level: "warning", message: `${message}. That is replicated from now on` };
  const fixes = {
    postgres: `If the earlier server still runs, drop slot ${slotName(pipe)} there, or it fills the disk.`,
    clickhouse: "Run `walhouse refresh '*.*'`, which builds the tables in the new database.",
  };
  return { level: "warning", message: `${message}. The pipe has taken it over`, fix: fixes[side] };
}

export async function setup(host: LocalHost, changes: SetupChange[]): Promise<SetupReport> {
  const findings = Object.values(await preflight(host.services)).flat();
  if (findings.some(stopsSetup)) return { done: false, findings, tables: [] };
  await provision(host);
  const made = changes.map((change) => reportChange(change, host.services.settings.name));
  const { entries } = await savedCatalog(host.services);
  return {
    done: true,
    findings: [...findings, ...made],
    tables: entries.flatMap((table) => (table.absent ? [] : qualified(table))).sort(),
  };
}
