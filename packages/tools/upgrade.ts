import type { SyncResult } from "../engine/apply/sync.ts";
import { untilFree } from "../engine/capture/release.ts";
import { moveBehindViews, type UpgradeReport } from "../features/views/upgrade.ts";
import type { LocalHost } from "./local-host.ts";
import { requireSetUp, savedTables } from "./saved-state.ts";

export interface UpgradeOptions {
  /** Only says what it would do. */
  dryRun?: boolean;
}

export async function upgrade(host: LocalHost, { dryRun = false }: UpgradeOptions): Promise<UpgradeReport> {
  const { services } = host;
  await requireSetUp(services);
  if (dryRun) return moveBehindViews(services, await savedTables(services), true);
  await host.provide("run");
  // The lease keeps batch-sync from writing to a name while it turns into a view.
  const report = await untilFree(() =>
    services.state.sync.lock(async () => moveBehindViews(services, await savedTables(services), false)),
  );
  await untilFree(async () => (await host.call<SyncResult>("batch-sync", { retry: true })).outcome);
  return report;
}
