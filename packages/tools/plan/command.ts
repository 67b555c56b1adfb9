import type { Services } from "../../engine/extensions.ts";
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
  postgresUrl: string,
  migrations: Migration[],
  options: PlanOptions,
): Promise<Plan> {
  const { settings, extensions, source, owner } = services;
  // No other command needs what starts a server.
  const { planMigrations } = await import("./plan.ts");
  const [{ entries, filtered }, tables] = await Promise.all([savedCatalog(services), savedTables(services)]);
  const input = { ...options, settings, extensions, source, postgresUrl, owner, filtered, saved: { entries, tables } };
  return planMigrations({ ...input, openTarget: () => services.target }, migrations);
}
