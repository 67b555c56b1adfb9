// Takes each table through the pipeline's own lifecycle, from the shadow's catalog before a migration to the one after.
import { convertDefault } from "../../clickhouse/ddl/default-literal.ts";
import { toProblem, WalhouseError } from "../../common/errors.ts";
import type { LeftOut, SourceTable } from "../../engine/catalog/catalog.ts";
import { disown } from "../../engine/catalog/lineage.ts";
import { type CatalogSnapshot, observe } from "../../engine/catalog/observe.ts";
import type { Moment } from "../../engine/catalog/observe-table.ts";
import type { Selectable } from "../../engine/catalog/selection.ts";
import { type Position, positionAt } from "../../engine/stream/position.ts";
import type { Dialect, TableEvent } from "../../engine/table/lifecycle/events.ts";
import { defaultsToConvert } from "../../engine/table/lifecycle/follow-source.ts";
import { leavesOf } from "../../engine/table/lifecycle/partitions.ts";
import { step } from "../../engine/table/lifecycle/step.ts";
import { newTableState, type TableState, targetOf } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import type { Settings } from "../../settings/schema.ts";
import { qualified } from "../../settings/table-names.ts";
import { likeSource } from "./like-source.ts";

/** What the pipe has saved. Before its first deploy, there is nothing. */
export interface Saved {
  entries: SourceTable[];
  replicas: TableState[];
}

export interface Rehearsal extends Required<Pick<Moment, "replaced" | "prefilled">> {
  /** The source's catalog now, and the shadow's on either side of the migration. */
  source: CatalogSnapshot;
  before: CatalogSnapshot;
  after: CatalogSnapshot;
  /** The tables with no key to which the migration writes in a way that is not streamed. */
  modified: Set<number>;
  /** By the name that each relation had before, what it is afterwards, unless it was dropped. */
  fates: Map<string, Selectable | undefined>;
}

/** One table on either side of the migration, by the shadow's OIDs and the source's attnums. */
export interface Prediction {
  /** Undefined if it is not replicated before. */
  before?: TableState;
  /** Its history holds only what the migration brings. */
  after?: TableState;
  /** Its ClickHouse table with the ALTERs that it is owed. A reload may go on to replace that table. */
  altered?: TargetTable;
  entry?: SourceTable;
  /** Why it is not replicated afterwards. */
  gone?: Pick<LeftOut, "table" | "reason" | "fix"> & { leftOut: boolean };
}

/** These lie after every real position, so all rows in ClickHouse count as older. */
const [NOW, BEFORE, CURSOR, AFTER] = [1n, 2n, 3n, 4n].map((lsn) => positionAt(2 ** 32 - 1, lsn)) as [
  Position,
  Position,
  Position,
  Position,
];

const momentAt = (revision: Position): Moment => ({ revision, position: revision, xid: 0, replaced: new Set() });

class Lifecycle {
  readonly #settings: Settings;
  readonly #dialect: Dialect;
  #ids = 0;

  constructor(settings: Settings, dialect: Dialect) {
    this.#settings = settings;
    this.#dialect = dialect;
  }

  step(replica: TableState, event: TableEvent): TableState {
    const newId = (): string => (++this.#ids).toString(16).padStart(16, "0");
    // Whether a refresh must be asked for does not change what it copies.
    const settings = { ...this.#settings, refresh: "auto" } as const;
    const context = { nowMs: 0, cursor: CURSOR, streamTimeMs: 0, newId, settings, dialect: this.#dialect };
    return step(replica, event, context).replica ?? replica;
  }

  #read(replica: TableState, source: SourceTable): TableState {
    try {
      const rules = this.#settings.defaults;
      const wanted = defaultsToConvert(replica, source, this.#dialect);
      const defaults = new Map(
        wanted.map(({ column, text }) => [column.attnum, convertDefault({ format: column, text, rules })]),
      );
      return this.step(replica, { kind: "source-read", source, defaults });
    } catch (error) {
      if (!(error instanceof WalhouseError)) throw error;
      return this.step(replica, { kind: "failed", problem: toProblem(error) });
    }
  }

  follow(
    known: TableState | undefined,
    source: SourceTable,
  ): Required<Pick<Prediction, "after">> & Pick<Prediction, "altered"> {
    const after = this.#read(
      known ? { ...known, health: { kind: "ok" } } : newTableState(source, { kind: "current" }),
      source,
    );
    const altered = targetOf(after);
    // A table with no key is copied only once its ALTERs have run.
    const waits = after.keyless && after.health.kind === "ok";
    return { after: waits ? this.#read(this.step(after, { kind: "alters-done" }), source) : after, altered };
  }
}

/** The replica as it will be once all that it is owed has been done, moved over to the shadow's table. */
function atRest(replica: TableState, entry: SourceTable): TableState {
  const { oid, revision } = entry;
  const moved = { ...replica, oid, revision, floor: revision, leaves: leavesOf(entry), history: [], discards: [] };
  const target = targetOf(replica);
  if (!target) return moved;
  const typeOids = new Map(entry.columns.map(({ attnum, typeOid }) => [attnum, typeOid]));
  const columns = target.layout.columns.map((column) => ({ ...column, typeOid: typeOids.get(column.attnum) ?? 0 }));
  const { uuid, fence, currentName, filled } = target;
  const done = { uuid, fence, pendingAlters: [], pendingNames: [], blocked: false, filled: true };
  return {
    ...moved,
    keyless: replica.keyless && { ...replica.keyless, modifiedAt: revision, restUntilMs: 0 },
    phase: {
      kind: "streaming",
      target: {
        ...done,
        currentName: filled ? currentName : replica.targetName,
        layout: { ...target.layout, columns },
      },
      partitionCopies: [],
    },
  };
}

export function predict(saved: Saved, rehearsal: Rehearsal, settings: Settings, dialect: Dialect): Prediction[] {
  const lifecycle = new Lifecycle(settings, dialect);
  const current = observe(saved.entries, rehearsal.source, settings, momentAt(NOW));
  const sources = new Map(current.flatMap((entry) => (entry.absent ? [] : [[qualified(entry), entry]])));
  const [before, after] = likeSource(rehearsal);
  // The shadow is another database, so exclusions reach it by name, as they do after a restore.
  const first = observe(disown(current), before, settings, momentAt(BEFORE)).filter(
    (entry) => !entry.absent || !sources.has(qualified(entry)),
  );
  const { replaced, prefilled, modified } = rehearsal;
  const second = observe(first, after, settings, { ...momentAt(AFTER), position: CURSOR, replaced, prefilled });

  const savedTables = new Map(saved.replicas.map((replica) => [replica.oid, replica]));
  const replicas = new Map<number, TableState>();
  for (const entry of first) {
    const source = entry.absent ? undefined : sources.get(qualified(entry));
    if (source) replicas.set(entry.oid, atRest(lifecycle.follow(savedTables.get(source.oid), source).after, entry));
  }
  const changed = second.filter(({ oid, absent, revision }) => !absent && (revision === AFTER || modified.has(oid)));
  const stopped = second.flatMap(({ oid, absent }) => (absent && replicas.get(oid)) || []);
  const followed = changed.map((found): Prediction => {
    const entry = modified.has(found.oid) ? { ...found, modifiedAt: AFTER } : found;
    const known = replicas.get(entry.oid);
    // As in batch-sync, a new table takes over the retained rows of a dropped one that had its name.
    const holder = known
      ? undefined
      : stopped.find(({ targetName, retained }) => targetName === entry.targetName && retained.length > 0);
    const successor = holder && lifecycle.step(holder, { kind: "source-replaced", oid: entry.oid, source: entry });
    return { before: known ?? successor, entry, ...lifecycle.follow(known ?? successor, entry) };
  });
  return [...followed, ...departures(stopped, rehearsal)];
}

/** The tables that are replicated no more, and those that are selected and left out from now on. */
function departures(stopped: TableState[], { before, after, fates }: Rehearsal): Prediction[] {
  const unclaimed = new Map(after.leftOut.map((entry) => [entry.table, entry]));
  const claim = (formerName: string): LeftOut | undefined => {
    const fate = fates.get(formerName);
    const entry = fate && unclaimed.get(qualified(fate));
    if (entry) unclaimed.delete(entry.table);
    return entry;
  };
  for (const { table } of before.leftOut) claim(table);
  const gone = stopped.map((replica): Prediction => {
    const table = qualified(replica.source);
    const [fate, entry] = [fates.get(table), claim(table)];
    if (entry) return { before: replica, gone: { ...entry, leftOut: true } };
    if (!fate) return { before: replica, gone: { table, reason: "it is dropped", leftOut: false } };
    if (fate.ancestors.length > 0)
      return { before: replica, gone: { table, reason: "it becomes a partition", leftOut: false } };
    const why = {
      reason: `\`tables\` does not select it as ${qualified(fate)}`,
      fix: "Add its new name to `tables` first.",
    };
    return { before: replica, gone: { table, ...why, leftOut: true } };
  });
  return [...gone, ...unclaimed.values().map((entry) => ({ gone: { ...entry, leftOut: true } }))];
}
