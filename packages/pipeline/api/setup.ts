import { type Finding, stopsSetup } from "../../core/finding.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { allEntries } from "../../stores/document.ts";
import type { PollResult } from "../poll/poll.ts";
import { changeControl, untilFree } from "./control.ts";
import type { Host } from "./host.ts";
import { preflight } from "./preflight.ts";

export interface SetupReport {
  /** False if an error concerns the whole pipe. Nothing was created then. */
  done: boolean;
  findings: Finding[];
  tables: string[];
}

/** Makes one pass of the poller, which creates what is missing. Nothing is copied yet. */
export async function provision(host: Host): Promise<void> {
  await host.runtime.stores.provide();
  await changeControl(host.runtime, (control) => ({ ...control, tornDown: undefined }));
  host.triggers = false;
  try {
    await untilFree(async () => (await host.call<PollResult>("poller", { once: true })).outcome);
  } finally {
    host.triggers = true;
  }
}

export async function setup(host: Host): Promise<SetupReport> {
  const findings = Object.values(await preflight(host.runtime)).flat();
  if (findings.some(stopsSetup)) return { done: false, findings, tables: [] };
  await provision(host);
  const { entries } = await host.runtime.state.poller.read(allEntries);
  return {
    done: true,
    findings,
    tables: [...entries.values()]
      .filter((table) => !table.absent)
      .map(qualified)
      .sort(),
  };
}
