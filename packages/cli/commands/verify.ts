import { qualified } from "../../core/settings/table-names.ts";
import type { Replica } from "../../core/table/replica.ts";
import { catchUp } from "../../pipeline/api/catch-up.ts";
import { findReplicas } from "../../pipeline/api/control.ts";
import type { Host } from "../../pipeline/api/host.ts";
import { type Verification, verifyTable } from "../../verify/verify.ts";
import { complain, count, progressLine, say } from "../terminal.ts";

const MEANINGS = { missing: "is missing in ClickHouse", extra: "is only in ClickHouse", different: "differs" };

export function verifyReplica(
  host: Host,
  replica: Replica,
  progress: (rows: number) => void = () => {},
): Promise<Verification> | undefined {
  const { source, target } = host.runtime;
  return (
    replica.table &&
    verifyTable({
      postgres: (sql, values) => source.query(sql, values),
      clickhouse: (sql) => target.query(sql),
      source: replica.source,
      target: replica.table.at,
      layout: replica.table.layout,
      catchUp: async () => {
        await catchUp(host);
      },
      progress,
    })
  );
}

function report(name: string, { rows, differences, more, unsettled }: Verification): void {
  const busy = unsettled > 0 ? `; ${count(unsettled)} changed too often to compare` : "";
  if (differences.length === 0) return say(`${name} is equal (${count(rows)} rows${busy})`, "green");
  complain(`${name} differs. \`walhouse refresh ${name}\` copies it again.`);
  for (const { key, kind, columns } of differences)
    complain(`  key (${key.join(", ")}) ${MEANINGS[kind]}${columns?.length ? ` in ${columns.join(", ")}` : ""}`);
  if (more) complain("  and more");
}

export async function verify(host: Host, names: string[]): Promise<void> {
  await findReplicas(host.runtime, []);
  await catchUp(host);
  const show = progressLine();
  for (const replica of await findReplicas(host.runtime, names)) {
    const name = qualified(replica.source);
    const held =
      replica.paused?.problem.message ??
      (replica.refreshNeeded?.rebuild && `it needs a refresh: ${replica.refreshNeeded.reason}`);
    const result = held
      ? undefined
      : await verifyReplica(host, replica, (rows) => show(`${name}: read ${count(rows)} rows`));
    if (result) report(name, result);
    else complain(`${name} cannot be compared: ${held}`);
  }
}
