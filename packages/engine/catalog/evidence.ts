import type {
  ColumnSnapshot,
  MissingValue,
  PartitionSnapshot,
  SourceColumn,
  SourceTable,
  TableSnapshot,
} from "./catalog.ts";

/** A leaf that is in both readings, and whether it has a new file. */
interface KeptLeaf extends PartitionSnapshot {
  rewritten: boolean;
}

export function keptLeaves(before: Pick<SourceTable, "leaves">, now: TableSnapshot): KeptLeaf[] {
  const old = new Map(before.leaves.map((leaf) => [leaf.oid, leaf]));
  return now.leaves
    .filter((leaf) => old.get(leaf.oid)?.link === leaf.link)
    .map((leaf) => ({ ...leaf, rewritten: old.get(leaf.oid)?.filenode !== leaf.filenode }));
}

/**
 * For a column first seen now. A rewrite erases stored defaults, so after one, "none stored" proves nothing.
 * ADD COLUMN treats all partitions alike, so one that was not rewritten speaks for the rest.
 */
export function missingValueOf(column: ColumnSnapshot, before: SourceTable, leaves: KeptLeaf[]): MissingValue {
  if (column.attnum <= before.lastAttnum) return { kind: "unknown" };
  const witnesses = leaves.filter((leaf) => !leaf.rewritten || column.attnum in leaf.stored);
  const [text, ...others] = new Set(witnesses.map((leaf) => leaf.stored[column.attnum]));
  if (others.length > 0) return { kind: "unknown" };
  if (text !== undefined) return { kind: "stored", text };
  return { kind: leaves.length > 0 && witnesses.length === 0 ? "unknown" : "null" };
}

const withoutXmin = (fingerprint: string): string => fingerprint.replace(/@\d+/, "");

/**
 * Whether old values still print as they did. A label's catalog row is written again when it is renamed, even if it is
 * then renamed back. But that also happens when a new label needs room between two others, which is harmless.
 */
function printsAsBefore(was: string[], now: string[]): boolean {
  // Format 1 did not record the labels.
  const exact = new Set(now.flatMap((fingerprint) => [fingerprint, fingerprint.replace(/=.*/s, "")]));
  const labels = new Set(now.length > was.length ? now.map(withoutXmin) : []);
  return was.every((fingerprint) => exact.has(fingerprint) || labels.has(withoutXmin(fingerprint)));
}

/** Why the stream may lack some of the table's changes between two readings, if there is a reason. */
function whyUnpublished(before: SourceTable, now: TableSnapshot): string | undefined {
  if (before.absent || before.membership !== now.membership) return "the table was out of the publication for a time";
  if (before.schemaLink && now.schemaLink && before.schemaLink !== now.schemaLink)
    return "the table was moved to another schema, which may not be published";
  // The catalog shows only that the publication was altered. A new owner explains that.
  const [was, is] = [before.publication, now.publication];
  const newOwner = was.owner !== undefined && was.owner !== is.owner;
  return was.xmin === is.xmin || newOwner
    ? undefined
    : "the publication was altered, and may have left out changes for a time";
}

/**
 * Why the rows that were replicated before `now` may no longer be right, if there is a reason.
 * `replaced` holds the leaves that have a new file with none of their old rows. VACUUM FULL keeps those rows;
 * ALTER TYPE keeps none, in any leaf.
 */
export function whyInvalidated(
  before: SourceTable,
  now: TableSnapshot,
  columns: SourceColumn[],
  replaced: Set<number>,
): string | undefined {
  if (Boolean(before.keyless) !== Boolean(now.keyless)) return now.keyless ? "it lost its key" : "it gained a key";
  const unpublished = whyUnpublished(before, now);
  if (unpublished) return unpublished;
  const links = new Map(before.leaves.map((leaf) => [leaf.oid, leaf.link]));
  const reattached = now.leaves.find((leaf) => (links.get(leaf.oid) ?? leaf.link) !== leaf.link);
  if (reattached) return `partition ${reattached.name} was detached and attached again`;

  const kept = keptLeaves(before, now);
  const rewritten = kept.length > 0 && kept.every((leaf) => replaced.has(leaf.oid));
  const old = new Map(before.columns.map((column) => [column.attnum, column]));
  for (const column of columns) {
    const was = old.get(column.attnum);
    if (!was || column.excluded) continue;
    if (was.excluded) return `column ${column.name} was withheld for a time`;
    if (rewritten && was.xmin !== column.xmin) return `column ${column.name} was altered and the table rewritten`;
    if (!printsAsBefore(was.typeFingerprints, column.typeFingerprints))
      return `a label or field of the type of column ${column.name} changed`;
  }
  if (rewritten && !now.listed && !now.partitioned) return "all its rows were replaced, perhaps while it was unlogged";
  // This is for the columns that are not replicated. With no key, a rewrite must not pass for a TRUNCATE of each partition.
  const isAltered =
    before.lastAttnum !== now.lastAttnum || columns.some(({ attnum, xmin }) => old.get(attnum)?.xmin !== xmin);
  if (rewritten && isAltered && now.keyless && now.partitioned) return "a column was altered and the table rewritten";
  if (before.keyId !== now.keyId) return "the key was defined again";
  // A partition's changes come under its parent's name. ATTACH and DETACH leave no trace but on every column's row.
  const untouched = columns.some((column) => old.get(column.attnum)?.xmin === column.xmin);
  return untouched ? undefined : "every column was altered, as happens when a table is attached and detached again";
}

/**
 * Whether a table with no key may have changed in a way that the stream does not bring. `prefilled` is as in
 * `Moment`.
 */
export function wasModified(before: SourceTable, now: TableSnapshot, prefilled: ReadonlySet<number>): boolean {
  if (!now.keyless) return false;
  const { appends, countedSince } = now.keyless;
  const old = new Map(before.leaves.map((leaf) => [leaf.oid, leaf]));
  const differs = ({ oid, writes = 0, filenode }: PartitionSnapshot): boolean =>
    writes !== (old.get(oid)?.writes ?? 0) || (appends ? prefilled.has(oid) : filenode !== old.get(oid)?.filenode);
  return countedSince !== before.keyless?.countedSince || now.leaves.some(differs);
}
