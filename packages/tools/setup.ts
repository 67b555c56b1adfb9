import { type Finding, stopsSetup } from "../common/finding.ts";
import type { PollResult } from "../engine/schedule/poll.ts";
import type { Host } from "../hosts/process/host.ts";
import { qualified } from "../settings/table-names.ts";
import { allEntries } from "../state/document.ts";
import { preflight } from "./check/check.ts";
import { changeControl, untilFree } from "./saved-state.ts";

export interface SetupReport {
  /** False if an error concerns the whole pipe. Nothing was created then. */
  done: boolean;
  findings: Finding[];
  tables: string[];
}

/** Makes one pass of the poller, which creates what is missing. Nothing is copied yet. */
export async function provision(host: Host): Promise<void> {
  await host.services.stores.provide();
  await changeControl(host.services, (control) => ({ ...control, tornDown: undefined }));
  host.triggers = false;
  try {
    await untilFree(async () => (await host.call<PollResult>("poller", { once: true })).outcome);
  } finally {
    host.triggers = true;
  }
}

export async function setup(host: Host): Promise<SetupReport> {
  const findings = Object.values(await preflight(host.services)).flat();
  if (findings.some(stopsSetup)) return { done: false, findings, tables: [] };
  await provision(host);
  const { entries } = await host.services.state.poller.read(allEntries);
  return {
    done: true,
    findings,
    tables: [...entries.values()]
      .filter((table) => !table.absent)
      .map(qualified)
      .sort(),
  };
}
