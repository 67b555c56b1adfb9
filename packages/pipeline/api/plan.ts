import type { Migration } from "../../plan/migration-files.ts";
import type { Plan } from "../../plan/report.ts";
import type { Runtime } from "../runtime.ts";
import { savedCatalog, savedReplicas } from "./saved-state.ts";

export interface PlanOptions {
  /** An empty database to rehearse in. Without it or `WALHOUSE_SHADOW_URL`, a temporary server is started. */
  shadowUrl?: string;
  /** Ends the plan early. It still cleans up. */
  signal?: AbortSignal;
}

export async function plan(
  runtime: Runtime,
  migrations: Migration[],
  { shadowUrl, signal }: PlanOptions,
): Promise<Plan> {
  const { settings, source, postgresUrl, owner, tuning, env } = runtime;
  // No other command needs what starts a server.
  const { planMigrations } = await import("../../plan/plan.ts");
  const [{ entries, filtered }, replicas] = await Promise.all([savedCatalog(runtime), savedReplicas(runtime)]);
  return planMigrations(
    {
      settings,
      source,
      postgresUrl,
      shadowUrl: shadowUrl ?? (env.WALHOUSE_SHADOW_URL || undefined),
      saved: { entries, replicas },
      filtered,
      openTarget: () => runtime.target,
      owner,
      snapshotBytes: tuning.snapshotBytes,
      signal,
    },
    migrations,
  );
}
