import type { HashKey } from "../../common/hash-key.ts";
import { hasKey, keepsEveryChange, type SourceTable } from "../../engine/catalog/catalog.ts";
import { mapColumns, type WireColumn } from "../../engine/catalog/column-mapping.ts";
import type { Commit, PollerCheckpoint } from "../../engine/stream/checkpoints.ts";
import { epochOf, latest, lsnOf, type Position, positionAt, STEP, stepOf } from "../../engine/stream/position.ts";
import {
  COMMIT_TIME,
  type ColumnMapping,
  type Section,
  SectionBuilder,
  TRANSACTION,
} from "../../engine/stream/segment.ts";
import { fullXid, nextCommitTime, sees, type TransactionSnapshot } from "../../engine/stream/transactions.ts";
import {
  type CellRule,
  ChangeTuples,
  DELETE,
  damaged,
  INSERT,
  OVERSIZE,
  TRUNCATE,
  UPDATE,
} from "../../engine/stream/tuple.ts";
import {
  BEGIN,
  type Begin,
  COMMIT,
  checkSkipped,
  ORIGIN_MESSAGE,
  RELATION,
  readBegin,
  readCommit,
  readRelation,
  readTruncate,
  relationOf,
  TUPLES_AT,
  TYPE,
} from "./pgoutput.ts";

/** The changes since the last cut. */
export interface Cut {
  to: Position;
  timeMs: number;
  committedAtUs?: number;
  changes: number;
  /** The last transaction that `to` is within or after, if the call has shown one. */
  lastCommit?: Commit;
  sections: Section[];
}

/** A table's entry in the catalog, if it has one. It returns a promise when the entry must first be loaded. */
export type TableLookup = (oid: number) => SourceTable | undefined | Promise<SourceTable | undefined>;

type Start = Pick<PollerCheckpoint, "position" | "timeMs" | "committedAtUs">;

const NO_TUPLES = { bytes: Buffer.alloc(0), start: 0, end: 0 };

/** Sorts the messages of one slot call into sections by table, without reading their values. */
export class SegmentBuilder {
  /** Set on meeting a transaction that the catalog's snapshot did not see. It and all after it wait for the next. */
  blocked = false;
  bytes = 0;
  changes = 0;
  inTransaction = false;
  readonly #tableOf: TableLookup;
  readonly #relations = new Map<number, StreamedTable | null>();
  readonly #snapshot: TransactionSnapshot;
  readonly #start: Position;
  readonly #startLsn: bigint;
  readonly #epoch: number;
  #builders = new Map<number, SectionBuilder>();
  /** The open transaction's commit, or the end of the last one. */
  #lsn = 0n;
  #step = 0;
  #xid = 0;
  #committedAtUs: number;
  /** Readers have been told that they have all changes up to this time, so no later one may be dated before it. */
  readonly #startUs: number;
  /** Changes below this step are on the queue already: the slot may be behind our own position. */
  #firstStep = 0;
  /** The BEGIN of the last transaction that began, and of the last that ended. */
  #begun: Begin | undefined;
  #ended: Begin | undefined;
  readonly #unconverted: boolean;
  readonly #hashKey: HashKey | undefined;

  /** If text comes `unconverted`, all but ASCII is left out, and so is read from Postgres again by key. */
  constructor(
    tableOf: TableLookup,
    snapshot: TransactionSnapshot,
    from: Start,
    { unconverted = false, hashKey }: { unconverted?: boolean; hashKey?: HashKey } = {},
  ) {
    const start = from.position;
    this.#committedAtUs = from.committedAtUs ?? 0;
    this.#startUs = from.timeMs * 1000;
    this.#unconverted = unconverted;
    this.#hashKey = hashKey;
    this.#tableOf = tableOf;
    this.#snapshot = snapshot;
    this.#start = start;
    this.#startLsn = lsnOf(start);
    this.#epoch = epochOf(start);
  }

  /**
   * Takes one message. If it returns a promise, the next must wait for that. Messages that carry rows are most of the
   * stream, and are read where they lie.
   */
  accept(bytes: Buffer, start = 0, end = bytes.length): Promise<void> | undefined {
    if (this.blocked) return undefined;
    const kind = bytes[start];
    if (kind === RELATION) return this.#describe(bytes.subarray(start, end));
    if (kind === INSERT || kind === UPDATE || kind === DELETE) this.#row(kind, bytes, start, end);
    else this.#other(kind, bytes.subarray(start, end));
    return undefined;
  }

  /** The last cut of a call that ran to its end. */
  finish(): Cut {
    if (this.inTransaction) throw damaged("a transaction has no COMMIT");
    return this.cut();
  }

  cut(): Cut {
    const step = this.inTransaction && this.#step > 0 ? this.#step - STEP.perChange + STEP.after : 0;
    const to = latest(this.#start, positionAt(this.#epoch, this.#lsn, step));
    const last = step > 0 ? this.#begun : this.#ended;
    const cut = {
      to,
      timeMs: this.#begun?.timeMs ?? 0,
      committedAtUs: this.#committedAtUs,
      changes: this.changes,
      lastCommit: last && { at: positionAt(this.#epoch, last.commitLsn), xid: last.xid, timeMs: last.timeMs },
      sections: [...this.#builders.values()].map((builder) => builder.finish()),
    };
    [this.#builders, this.bytes, this.changes] = [new Map(), 0, 0];
    return cut;
  }

  #other(kind: number | undefined, message: Buffer): void {
    if (kind === BEGIN) this.#begin(message);
    else if (kind === COMMIT) this.#commit(message);
    else if (kind === TRUNCATE) this.#mark(kind, readTruncate(message));
    else if (kind === OVERSIZE) this.#mark(kind, [relationOf(message.subarray(1))]);
    else if (kind === TYPE || kind === ORIGIN_MESSAGE) checkSkipped(message);
    else throw damaged("a message is of no known kind");
  }

  #begin(message: Buffer): void {
    const begin = readBegin(message);
    const { commitLsn, xid } = begin;
    if (this.inTransaction || commitLsn < this.#lsn) throw damaged("a transaction is out of order");
    this.#xid = fullXid(xid, this.#snapshot);
    this.blocked = !sees(this.#snapshot, this.#xid);
    if (this.blocked) return;
    this.inTransaction = true;
    this.#lsn = commitLsn;
    this.#step = 0;
    this.#begun = begin;
    this.#firstStep = commitLsn > this.#startLsn ? 0 : commitLsn < this.#startLsn ? Infinity : stepOf(this.#start);
    // A transaction that is partly on the queue has its time already.
    if (this.#firstStep === 0)
      this.#committedAtUs = nextCommitTime(Math.max(this.#committedAtUs, this.#startUs), begin.timeUs);
  }

  #commit(message: Buffer): void {
    const { commitLsn, endLsn } = readCommit(message);
    if (!this.inTransaction || commitLsn !== this.#lsn || endLsn <= commitLsn) throw damaged("a COMMIT has no BEGIN");
    this.inTransaction = false;
    this.#lsn = endLsn;
    this.#ended = this.#begun;
  }

  #describe(message: Buffer): Promise<void> | undefined {
    const oid = relationOf(message);
    const columns = readRelation(message);
    const note = (table: SourceTable | undefined): undefined =>
      void this.#relations.set(oid, table ? new StreamedTable(columns, table, this.#epoch, this.#hashKey) : null);
    const table = this.#tableOf(oid);
    return table instanceof Promise ? table.then(note) : note(table);
  }

  /** Every change takes a step, wanted or not, so that versions do not depend on the settings. */
  #nextStep(): number {
    if (!this.inTransaction) throw damaged("a change is outside any transaction");
    this.#step += STEP.perChange;
    return this.#step - STEP.perChange;
  }

  #relation(oid: number): StreamedTable | null {
    const relation = this.#relations.get(oid);
    if (relation === undefined) throw damaged("a change names a table that was not described");
    return relation;
  }

  #row(op: number, bytes: Buffer, start: number, end: number): void {
    const step = this.#nextStep();
    const oid = relationOf(bytes, start, end);
    const relation = this.#relation(oid);
    const placed = step >= this.#firstStep && relation?.place(this.#lsn, this.#xid);
    if (!relation || !placed) return;
    relation.change.read(op, bytes, start + TUPLES_AT, end);
    const tuples =
      placed.rules || this.#unconverted
        ? relation.change.withheld(op, bytes, placed.rules, this.#unconverted)
        : { bytes, start: start + TUPLES_AT, end };
    const builder = this.#builder(oid);
    // With no key, a row is known by its transaction.
    if (!relation.hasKey) this.bytes += builder.mention(this.#lsn, step, TRANSACTION, this.#xid);
    if (relation.isTimed) this.bytes += builder.mention(this.#lsn, step, COMMIT_TIME, this.#committedAtUs);
    this.bytes += builder.add(this.#lsn, step, op, placed.mapping, tuples);
    this.changes++;
  }

  #mark(op: number, oids: number[]): void {
    const step = this.#nextStep();
    for (const oid of oids) {
      const relation = step >= this.#firstStep && this.#relation(oid);
      if (!relation || !relation.place(this.#lsn, this.#xid)) continue;
      const builder = this.#builder(oid);
      if (relation.isTimed) this.bytes += builder.mention(this.#lsn, step, COMMIT_TIME, this.#committedAtUs);
      this.bytes += builder.add(this.#lsn, step, op, undefined, NO_TUPLES);
      this.changes++;
    }
  }

  #builder(oid: number): SectionBuilder {
    let builder = this.#builders.get(oid);
    if (!builder) {
      builder = new SectionBuilder(oid, this.#epoch);
      this.#builders.set(oid, builder);
    }
    return builder;
  }
}

/** How to read one transaction's tuples. `rules` is absent if all cells may leave Postgres as they are. */
export interface Placed {
  mapping: ColumnMapping;
  rules?: CellRule[];
}

/** The last Relation message for a table that the catalog knows. */
class StreamedTable {
  readonly change: ChangeTuples;
  readonly hasKey: boolean;
  readonly isTimed: boolean;
  readonly #wire: WireColumn[];
  readonly #table: SourceTable;
  readonly #hashKey: HashKey | undefined;
  readonly #trackedLsn: bigint;
  readonly #revisionLsn: bigint;
  readonly #placed: (Placed | undefined)[] = [];

  constructor(wire: WireColumn[], table: SourceTable, epoch: number, hashKey: HashKey | undefined) {
    const lsnIn = (position: string): bigint => (epochOf(position) < epoch ? 0n : lsnOf(position));
    this.change = new ChangeTuples(wire.length);
    this.hasKey = hasKey(table);
    this.isTimed = this.hasKey && keepsEveryChange(table);
    this.#wire = wire;
    this.#table = table;
    this.#hashKey = hashKey;
    this.#trackedLsn = lsnIn(table.trackedFrom);
    this.#revisionLsn = lsnIn(table.revision);
  }

  /** How to read the changes of one transaction, or undefined if they are not wanted. */
  place(commitLsn: bigint, xid: number): Placed | undefined {
    const table = this.#table;
    const early = commitLsn < this.#revisionLsn;
    if (commitLsn < this.#trackedLsn || (table.absent && !early)) return undefined;
    const staleTypes = xid < table.typesChangedAtXid;
    const variant = Number(early) * 2 + Number(staleTypes);
    this.#placed[variant] ??= this.#resolve(early, staleTypes);
    return this.#placed[variant];
  }

  #resolve(early: boolean, staleTypes: boolean): Placed {
    const table = this.#table;
    const base = (early && table.base) || table;
    const mapping = mapColumns(this.#wire, base, table);
    if (staleTypes && !table.absent) {
      const sent = new Set(mapping.cells.map((cell) => cell.attnum));
      const affected = table.columns.filter(
        ({ attnum, typeFingerprints }) => sent.has(attnum) && typeFingerprints.length > 0,
      );
      // With no key, a value cannot be read again. A label that the enum still has is taken as it is.
      mapping.uncertain.push(...affected.flatMap(({ attnum, labels }) => (!this.hasKey && labels ? [] : attnum)));
      mapping.labels = Object.fromEntries(affected.flatMap(({ attnum, labels }) => (labels ? [[attnum, labels]] : [])));
    }
    const columns = new Map([...base.columns, ...table.columns].map((column) => [column.attnum, column]));
    const rules = mapping.cells.map((cell): CellRule => {
      if (cell.attnum === 0) return this.isTimed && cell.likely ? "keep" : "blank";
      const { hashedWith } = columns.get(cell.attnum) ?? {};
      if (!hashedWith) return "keep";
      cell.hashedWith = hashedWith;
      // A column or a table that is gone may have had an earlier key.
      return this.#hashKey?.fingerprint === hashedWith ? this.#hashKey : "blank";
    });
    return { mapping, rules: rules.every((rule) => rule === "keep") ? undefined : rules };
  }
}
