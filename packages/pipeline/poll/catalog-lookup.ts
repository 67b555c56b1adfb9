import type { SourceTable } from "../../core/catalog/catalog.ts";
import { WalhouseError } from "../../core/errors.ts";
import type { TableLookup } from "../../postgres/replication/segment-builder.ts";
import type { PollerProgress } from "./progress.ts";

/** Loads a table's entry when the stream first names it. It serves until the next revision. */
export function catalogLookup(progress: PollerProgress): TableLookup {
  const { lease } = progress;
  const loaded = new Map<number, SourceTable>();
  const load = async (oid: number): Promise<SourceTable | undefined> => {
    const table = (await lease.load([oid])).entries.get(oid);
    if (table) return loaded.set(oid, table).get(oid);
    if (lease.overview) await progress.save({}, { overview: { ...lease.overview, damaged: true }, entries: new Map() });
    throw new WalhouseError("STATE_DAMAGED", "Part of the saved catalog was lost, and will be read again");
  };
  return (oid) => loaded.get(oid) ?? (lease.summaries.has(oid) ? load(oid) : undefined);
}
