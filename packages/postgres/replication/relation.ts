import type { SourceTable } from "../../engine/catalog/catalog.ts";
import { hasKey } from "../../engine/catalog/catalog.ts";
import type { WireColumn } from "../../engine/catalog/column-mapping.ts";
import { mapColumns } from "../../engine/catalog/column-mapping.ts";
import { epochOf, lsnOf } from "../../engine/stream/position.ts";
import type { ColumnMapping } from "../../engine/stream/segment.ts";
import { ChangeTuples } from "../../engine/stream/tuple.ts";

/** How to read one transaction's tuples. `keep` says which cells may leave Postgres, and is absent if all may. */
export interface Placed {
  mapping: ColumnMapping;
  keep?: boolean[];
}

/** The last Relation message for a table that the catalog knows. */
export class StreamedTable {
  readonly change: ChangeTuples;
  readonly hasKey: boolean;
  readonly #wire: WireColumn[];
  readonly #table: SourceTable;
  readonly #trackedLsn: bigint;
  readonly #revisionLsn: bigint;
  readonly #placed: (Placed | undefined)[] = [];

  constructor(wire: WireColumn[], table: SourceTable, epoch: number) {
    const lsnIn = (position: string): bigint => (epochOf(position) < epoch ? 0n : lsnOf(position));
    this.change = new ChangeTuples(wire.length);
    this.hasKey = hasKey(table);
    this.#wire = wire;
    this.#table = table;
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
    const mapping = mapColumns(this.#wire, (early && table.base) || table, table);
    if (staleTypes && !table.absent) {
      const sent = new Set(mapping.cells.map((cell) => cell.attnum));
      const affected = table.columns.filter(
        ({ attnum, typeFingerprints }) => sent.has(attnum) && typeFingerprints.length > 0,
      );
      // With no key, a value cannot be read again. A label that the enum still has is taken as it is.
      mapping.uncertain.push(...affected.flatMap(({ attnum, labels }) => (!this.hasKey && labels ? [] : attnum)));
      mapping.labels = Object.fromEntries(affected.flatMap(({ attnum, labels }) => (labels ? [[attnum, labels]] : [])));
    }
    const keep = mapping.cells.map((cell) => cell.attnum !== 0);
    return { mapping, keep: keep.includes(false) ? keep : undefined };
  }
}
