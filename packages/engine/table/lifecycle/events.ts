import type { Problem } from "../../../common/errors.ts";
import type { MetricName } from "../../../common/metrics.ts";
import type { Settings } from "../../../settings/schema.ts";
import type { SourceTable } from "../../catalog/catalog.ts";
import type { Position } from "../../stream/position.ts";
import type { Alteration, ConvertedDefault } from "../alter-plan.ts";
import type { CopyProgress, UnfitCounts } from "../backfill.ts";
import type { Layout } from "../layout.ts";
import type { Predecessor, TargetTable } from "../target-table.ts";
import type { TypeRules } from "../wanted-layout.ts";

/** What came of writing one table's changes. */
export interface WriteOutcome {
  unfit: UnfitCounts;
  /** The version of the last TRUNCATE. */
  truncatedAt?: Position;
  /** Whether some change did not say which row it was about. */
  lackedKey: boolean;
  /** With no key: the version of the last change that could not be appended. */
  skippedAt?: Position;
}

/** All that can happen to a table. */
export type TableEvent =
  // From the catalog. `defaults` holds, by attnum, what became of each of `defaultsToConvert`.
  | { kind: "source-read"; source: SourceTable; defaults: ReadonlyMap<number, ConvertedDefault> }
  | { kind: "source-gone"; reason: string; stillSelected: boolean; exclude: string[] }
  // The database is another one now. `source` is the table of the same name in it; without one, `oid` is a spare.
  | { kind: "source-replaced"; oid: number; source?: SourceTable }
  // From the operator. `intact` says whether the ClickHouse table is as walhouse left it.
  | { kind: "refresh-requested"; id: string; intact: boolean }
  | { kind: "reload-requested" }
  // From the stream.
  | { kind: "changes-written"; outcome: WriteOutcome }
  | { kind: "changes-missed"; cause: string }
  | { kind: "changes-parked"; from: Position; to: Position }
  | { kind: "parked-applied"; to: Position }
  | { kind: "parked-exhausted" }
  | { kind: "stream-reached" }
  // From the copy function. `otherReloads` is the number of other tables that are being reloaded, or wait to be.
  | { kind: "copy-reported"; jobId: string; progress: CopyProgress; otherReloads?: number }
  // From ClickHouse.
  | { kind: "target-created"; uuid: string }
  // `orphan` is set if the state knows nothing of that table, though this pipe made it.
  | { kind: "predecessor-found"; predecessor: Predecessor | undefined; orphan?: { keepsPartitions: boolean } }
  | { kind: "additions-changed" }
  | { kind: "rows-carried"; to: Predecessor["carriedTo"] }
  | { kind: "nothing-retained" }
  | { kind: "moves-marked" }
  | { kind: "target-found"; name: string }
  | { kind: "target-lost"; problem: Problem }
  | { kind: "rows-lost" }
  | { kind: "alters-done" }
  | { kind: "sweep-issued" }
  | { kind: "sweep-done" }
  // About its health.
  | { kind: "failed"; problem: Problem }
  | { kind: "retry-due" }
  | { kind: "work-done" };

/** What to do once the new state is saved. Work in ClickHouse must outlast a crash, so it is part of `TargetTable`. */
export type Effect =
  | { kind: "log"; level: "info" | "warn"; message: string }
  | { kind: "count"; metric: MetricName; value: number }
  | { kind: "wake-copy" };

/** What the lifecycle needs to know about ClickHouse. */
export interface Dialect extends TypeRules {
  /** Why ClickHouse cannot make these alterations, apart from the reasons in `whyRebuild`. */
  whyUnalterable(current: Layout, alterations: Alteration[]): string | undefined;
  alterCommand(alteration: Alteration, layout: Layout): string;
  alterSql(table: string, commands: string[]): string;
  createSql(target: TargetTable): string;
}

export interface StepContext {
  nowMs: number;
  /** Batch-sync's cursor, and the source's time there. */
  cursor: Position;
  streamTimeMs: number;
  newId: () => string;
  settings: Pick<Settings, "refresh" | "truncate">;
  dialect: Dialect;
}
