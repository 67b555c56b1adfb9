import { stateOf } from "../../../packages/engine/table/blockers.ts";
import { step } from "../../../packages/engine/table/lifecycle/step.ts";
import { copiesOf, newTableState } from "../../../packages/engine/table/table-state.ts";
import { at, catalog, dialect, reading } from "./fixtures.ts";

function freeze(value) {
  if (typeof value !== "object" || value === null || Object.isFrozen(value)) return value;
  Object.values(value).forEach(freeze);
  return Object.freeze(value);
}

/** Takes one table through `step`. Each state is frozen, so a step that alters its input throws. */
export class Table {
  effects = [];
  cursor = 0;
  #read;
  #ids = 0;

  constructor(settings = {}, first = reading()) {
    this.settings = { refresh: "auto", truncate: "apply", overrides: {}, ...settings };
    this.#read = catalog(settings);
    [this.source] = this.#read([first]);
    this.replica = newTableState(this.source, { kind: "empty", sinceMs: 0 });
  }

  static streaming(settings = {}, first = reading()) {
    const table = new Table(settings, first).follow().finishCopies();
    table.effects = [];
    return table;
  }

  get phase() {
    return this.replica.phase;
  }

  get state() {
    return stateOf(this.replica, new Map());
  }

  on(event, cursor = this.cursor) {
    const newId = () => (++this.#ids).toString(16).padStart(16, "0");
    const { replica, effects } = step(freeze(this.replica), event, {
      nowMs: 0,
      cursor: at(cursor),
      streamTimeMs: this.cursor,
      newId,
      settings: this.settings,
      dialect,
    });
    this.replica = replica;
    this.effects.push(...effects);
    return this;
  }

  /** Follows a new reading, or the last one again. */
  follow(next, moment = {}, defaults = new Map()) {
    if (next) [this.source] = this.#read([next], moment);
    return this.on({ kind: "source-read", source: this.source, defaults });
  }

  advance() {
    this.cursor += 10_000;
    return this.on({ kind: "stream-reached" });
  }

  write(outcome) {
    return this.on({ kind: "changes-written", outcome: { unfit: {}, lackedKey: false, ...outcome } });
  }

  /** ClickHouse does all that it is owed. */
  reconcile() {
    if (!this.phase.target.uuid) this.on({ kind: "target-created", uuid: `uuid${this.#ids}` });
    this.on({ kind: "alters-done" });
    if (this.phase.target.sweep) this.on({ kind: "sweep-done" });
    return this.on({ kind: "target-found", name: this.replica.targetName });
  }

  finishCopies() {
    this.reconcile().advance();
    const progress = { rows: 1, unfit: {}, endedAt: at(this.cursor) };
    for (const { id } of copiesOf(this.replica)) this.on({ kind: "copy-reported", jobId: id, progress });
    return this.advance().reconcile();
  }
}
