import { qualified } from "../../core/settings/table-names.ts";
import { type Replica, targetOf } from "../../core/table/replica.ts";
import { type Verification, verifyTable } from "../../verify/verify.ts";
import { catchUp } from "./catch-up.ts";
import { findReplicas, notSetUp } from "./control.ts";
import type { Host } from "./host.ts";

export type TableVerdict = { table: string } & (
  | ({ compared: true } & Verification)
  | { compared: false; reason: string }
);

export interface VerifyOptions {
  /** Gets the number of Postgres rows that have been read so far. */
  onProgress?: (table: string, rows: number) => void;
  /** Gets each verdict as soon as it is known. */
  onVerdict?: (verdict: TableVerdict) => void;
}

function whyNotComparable({ health, phase }: Replica): string | undefined {
  if (health.kind !== "ok") return health.retry.problem.message;
  return phase.kind === "needs-rebuild" ? `it needs a refresh: ${phase.need.reason}` : undefined;
}

async function verifyReplica(host: Host, replica: Replica, { onProgress }: VerifyOptions): Promise<TableVerdict> {
  const { source, target } = host.runtime;
  const [table, targetTable, reason] = [qualified(replica.source), targetOf(replica), whyNotComparable(replica)];
  if (reason || !targetTable) return { table, compared: false, reason: reason ?? "it has not been copied yet" };
  const verification = await verifyTable({
    postgres: (sql, values) => source.query(sql, values),
    clickhouse: (sql) => target.query(sql),
    source: replica.source,
    target: targetTable.currentName,
    layout: targetTable.layout,
    catchUp: () => catchUp(host),
    progress: (rows) => onProgress?.(table, rows),
  });
  return { table, compared: true, ...verification };
}

/** Catches up, and compares the tables that `names` mean, or all. */
export async function verify(host: Host, names: string[], options: VerifyOptions): Promise<TableVerdict[]> {
  if (!(await host.runtime.state.poller.head())) throw notSetUp(host.runtime);
  await catchUp(host);
  const verdicts: TableVerdict[] = [];
  for (const replica of await findReplicas(host.runtime, names)) {
    const verdict = await verifyReplica(host, replica, options);
    options.onVerdict?.(verdict);
    verdicts.push(verdict);
  }
  return verdicts;
}
