// One table's turn in the audit. It never waits for the stream: what needs that is saved, and taken up in a later turn.

import { policyOf, problemOfTable } from "../../common/errors.ts";
import type { Invocation } from "../../engine/extensions.ts";
import type { SyncCheckpoint } from "../../engine/stream/checkpoints.ts";
import { syncedToMs } from "../../engine/table/blockers.ts";
import { modeOf } from "../../engine/table/hooks.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { definitionOf, openComparison } from "./compare/comparison.ts";
import { compareCensus, type DefinedTable, differenceIn, takeCensus, whyNoCensus } from "./compare/keyless.ts";
import { advance, canAdvance, hasEnded, newPass, settle } from "./compare/pass.ts";
import { isWorthKeeping } from "./compare/proven.ts";
import { basisOf, fullBasisOf, mend, reloadWrongTable, withRepaired } from "./repair.ts";
import type { TurnOutcome } from "./schedule.ts";
import type { TableAudit } from "./state.ts";

/** A table with no key is read under one snapshot, which the audit holds for no longer than this. */
const CENSUS = { mostBytes: 2 ** 30, timeoutMs: 120_000 };

export interface Turn {
  invocation: Invocation;
  table: TableState;
  /** Batch-sync's, as read together with the table. */
  stream: SyncCheckpoint;
  identity: string | undefined;
  /** It starts no step after this. */
  endMs: number;
}

/** With neither, the pass is given up, as the table has changed. */
export interface TurnResult {
  audit?: TableAudit;
  outcome?: TurnOutcome;
}

const hasReached = ({ invocation, table, stream }: Turn, timeMs: number): boolean =>
  (syncedToMs(table, invocation.services, stream) ?? 0) >= timeMs;

async function keyedTurn(turn: Turn, { proven: known, ...audit }: TableAudit): Promise<TurnResult> {
  const { invocation, table, stream } = turn;
  const comparison = await openComparison(invocation.services, table, turn.identity);
  const { repaired } = audit;
  let pass = audit.pass ?? { ...newPass(comparison.layout, audit.mark), proven: known ?? [] };
  if (pass.suspects.length > 0 && hasReached(turn, pass.seenAtMs)) {
    const { wrong, pass: settled } = await settle(comparison, pass);
    pass = settled;
    if (wrong.length > 0) {
      const remedy = await mend(invocation, { table, comparison, cursor: stream.cursor, wrong, earlier: repaired });
      if (remedy !== "repair") return { outcome: remedy && { kind: "copied", mark: audit.mark } };
      return { audit: { ...audit, pass: withRepaired(pass, wrong), repaired: repaired + wrong.length } };
    }
  }
  while (canAdvance(pass) && Date.now() < turn.endMs) pass = await advance(comparison, pass);
  if (!hasEnded(pass)) return { audit: { ...audit, pass } };
  const { proven = [] } = pass;
  const kept = isWorthKeeping(proven) ? { ...audit, pass: undefined, proven } : undefined;
  return { audit: kept, outcome: { kind: "equal", mark: audit.mark, repaired } };
}

/**
 * A difference may be an update that Postgres has yet to count. So it is believed only once the table is complete up to
 * the census: by then that update would have led to a reload.
 */
async function keylessTurn(turn: Turn, audit: TableAudit): Promise<TurnResult> {
  const { invocation, table } = turn;
  const { census, mark } = audit;
  const { services } = invocation;
  const withDefinition = async (): Promise<DefinedTable> => ({
    table,
    definition: await definitionOf(services.target, table.target as TargetTable),
  });
  if (!census) {
    const defined = await withDefinition();
    const problem = await whyNoCensus(services, defined, CENSUS.mostBytes);
    if (problem) return { outcome: { kind: "failed", problem, isPassing: false } };
    const taken = await takeCensus(services, defined, { byColumn: false, timeoutMs: CENSUS.timeoutMs });
    return { audit: taken && { ...audit, census: taken } };
  }
  const isComplete = hasReached(turn, census.seenAtMs);
  if (turn.stream.timeMs < census.seenAtMs || (audit.differs && !isComplete)) return { audit };
  const found = await compareCensus(services, await withDefinition(), census);
  if (found.equal) return { outcome: { kind: "equal", mark, repaired: 0 } };
  if (!isComplete) return { audit: { ...audit, differs: true } };
  // Rows that were counted may have expired since.
  if (Date.now() > census.untilMs) return {};
  return (await reloadWrongTable(invocation, table, differenceIn(found))) ? { outcome: { kind: "copied", mark } } : {};
}

const hasKeys = ({ invocation, table }: Turn): boolean => modeOf(invocation.services.extensions, table).replacesRows;

/** A census counts every partition, so it is void once one has left. */
export const basisFor = (turn: Turn): string =>
  hasKeys(turn) ? basisOf(turn.table) : fullBasisOf(turn.table, turn.invocation.services);

/** After an error, the pass goes on later from where it was. */
export async function takeTurn(turn: Turn, audit: TableAudit): Promise<TurnResult> {
  try {
    return await (hasKeys(turn) ? keyedTurn(turn, audit) : keylessTurn(turn, audit));
  } catch (error) {
    const { code, message } = problemOfTable(error);
    const table = (await turn.invocation.services.state.sync.read(() => [turn.table.oid])).entries.get(turn.table.oid);
    if (!table || basisFor({ ...turn, table }) !== audit.basis) return {};
    const isPassing = policyOf(code) === "retry" || table.target?.fence !== turn.table.target?.fence;
    return {
      audit: audit.pass || audit.census ? audit : undefined,
      outcome: { kind: "failed", problem: message, isPassing },
    };
  }
}
