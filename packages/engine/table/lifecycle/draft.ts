import type { MetricName } from "../../../common/metrics.ts";
import type { KeylessState } from "../../../modes/reload/state.ts";
import type { HistoryEntry, TableState } from "../table-state.ts";
import type { TargetTable } from "../target-table.ts";
import type { Effect, StepContext } from "./events.ts";

const HISTORY_LENGTH = 20;

/** The result of one step while it is being worked out. It replaces `replica` as it goes, and never alters one. */
export class Draft {
  replica: TableState;
  /** Set when nothing of the table is left to keep track of. */
  forgotten = false;
  readonly effects: Effect[] = [];
  readonly context: StepContext;

  constructor(replica: TableState, context: StepContext) {
    this.replica = replica;
    this.context = context;
  }

  set(fields: Partial<TableState>): void {
    this.replica = { ...this.replica, ...fields };
  }

  /** Does nothing if it has no table in ClickHouse. */
  changeTarget(change: (target: TargetTable) => TargetTable): void {
    const { phase } = this.replica;
    if ("target" in phase) this.set({ phase: { ...phase, target: change(phase.target) } });
  }

  /** Does nothing if it has a key. */
  changeKeyless(change: (state: KeylessState) => Partial<KeylessState>): void {
    const { keyless } = this.replica;
    if (keyless) this.set({ keyless: { ...keyless, ...change(keyless) } });
  }

  log(message: string, level: "info" | "warn" = "info"): void {
    this.effects.push({ kind: "log", level, message });
  }

  count(metric: MetricName, value = 1): void {
    if (value > 0) this.effects.push({ kind: "count", metric, value });
  }

  remember(entry: Partial<HistoryEntry>): void {
    const at = new Date(this.context.nowMs).toISOString();
    this.set({ history: [...this.replica.history, { at, changes: [], ddl: [], ...entry }].slice(-HISTORY_LENGTH) });
  }

  reportSchemaChanges(changes: string[], ddl: string[] = []): void {
    if (changes.length === 0) return;
    this.remember({ changes, ddl });
    this.count("SchemaChanges", changes.length);
    for (const change of changes) this.log(`Schema change: ${change}`);
  }
}
