import type { Problem } from "../common/errors.ts";
import type { Finding } from "../common/finding.ts";
import { stopsSetup } from "../common/finding.ts";
import { changeControl, untilFree } from "../engine/capture/release.ts";
import type { PollResult } from "../engine/schedule/poll.ts";
import { qualified } from "../settings/table-names.ts";
import { preflight } from "./check/check.ts";
import type { LocalHost } from "./local-host.ts";
import { savedCatalog } from "./saved-state.ts";
export interface SetupReport {
  /** False if an error concerns the whole pipe. Nothing was created then. */
  done: boolean;
  findings: Finding[];
  tables: string[];
}

/** Makes one pass of the poller, which creates what is missing. Nothing is copied yet. */
export async function provision(host: LocalHost): Promise<void> {
  await host.provide("setup");
  await changeControl(host.services, (wanted) => ({ ...wanted, tornDown: undefined }));
  host.triggers = false;
  try {
    await untilFree(async () => (await host.call<PollResult>("poller", { trigger: "request" })).outcome);
  } finally {
    host.triggers = true;
  }
}

/** `changes` are those that any other command would refuse to make. */
export async function setup(host: LocalHost, changes: Problem[]): Promise<SetupReport> {
  const findings = Object.values(await preflight(host.services)).flat();
  if (findings.some(stopsSetup)) return { done: false, findings, tables: [] };
  await provision(host);
  const made = changes.map(({ code, message }): Finding => {
    const outcome = code === "DATABASE_MISMATCH" ? "The pipe has taken it over" : "That is replicated from now on";
    return { level: "warning", message: `${message}. ${outcome}` };
  });
  const { entries } = await savedCatalog(host.services);
  return {
    done: true,
    findings: [...findings, ...made],
    tables: entries.flatMap((table) => (table.absent ? [] : qualified(table))).sort(),
  };
}
