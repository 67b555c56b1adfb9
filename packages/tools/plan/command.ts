import type { Services } from "../../engine/services.ts";
import { savedCatalog, savedTables } from "../saved-state.ts";
import type { Migration } from "./migration-files.ts";
import type { Plan } from "./report.ts";

export interface PlanOptions {
  /** An empty database to rehearse in. Without it or `WALHOUSE_SHADOW_URL`, a temporary server is started. */
  shadowUrl?: string;
  /** Ends the plan early. It still cleans up. */
  signal?: AbortSignal;
}

export async function plan(
  services: Services,
  migrations: Migration[],
  { shadowUrl, signal }: PlanOptions,
): Promise<Plan> {
  const { settings, source, postgresUrl, owner, tuning, env } = services;
  // No other command needs what starts a server.
  const { planMigrations } = await import("./plan.ts");
  const [{ entries, filtered }, replicas] = await Promise.all([savedCatalog(services), savedTables(services)]);
  return planMigrations(
    {
      settings,
      source,
      postgresUrl,
      shadowUrl: shadowUrl ?? (env.WALHOUSE_SHADOW_URL || undefined),
      saved: { entries, replicas },
      filtered,
      openTarget: () => services.target,
      owner,
      snapshotBytes: tuning.snapshotBytes,
      signal,
    },
    migrations,
  );
}
