import { describeTransaction } from "../catalog/transactions.ts";
import { type Copies, retryOf, rowsAtRisk } from "./condition.ts";
import { isStale } from "./keyless.ts";
import { copiesOf, type Replica } from "./replica.ts";
import { needsAltering } from "./target-table.ts";

/** In words, the first thing that keeps a table from being as fresh as the stream. */
export function waitsFor(replica: Replica, copies: Copies): string | undefined {
  const { phase, targetName } = replica;
  if (phase.kind === "stopped") return phase.stillSelected ? `being replicated again; ${phase.reason}` : undefined;
  const retry = retryOf(replica, copies);
  if (retry) return `a retry after ${retry.problem.code}`;
  if (phase.kind === "new") return "its first batch";
  if ("need" in phase) {
    const atRisk = rowsAtRisk(replica);
    return atRisk ? `a refresh to be asked for, since it will delete retained rows: ${atRisk.note}` : "a refresh";
  }
  const jobs = copiesOf(replica);
  const writers = jobs.flatMap(({ id }) => copies.get(id)?.writers ?? []);
  if (writers.length > 0) return `the end of ${writers.map(describeTransaction).join(", and of ")}`;
  if (jobs.some(({ id, version }) => version && !copies.get(id)?.endedAt)) return "its copy";
  if (jobs.length > 0) return "the next batch, which starts or ends its copy";
  if (replica.parked) return "its parked changes to be applied";
  if (phase.target.pendingAlters.length > 0) return "an ALTER in ClickHouse";
  if (!phase.target.filled && replica.retained.length > 0) return "its retained rows to be carried over";
  if (needsAltering(phase.target) || replica.discards.length > 0) return "ClickHouse to delete old rows";
  if (phase.target.currentName !== targetName)
    return `another table to be ready; until then it is named ${phase.target.currentName} in ClickHouse, not ${targetName}`;
  if (replica.keyless && isStale(replica))
    return `its next reload, which the budget on the source allows at ${new Date(replica.keyless.restUntilMs).toISOString()}`;
  return replica.missingRows && `rows that are out of reach: ${replica.missingRows}`;
}
