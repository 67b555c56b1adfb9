// pgoutput describes a row by its columns' names, types and order. It gives no attnums, and the catalog is read only
// once per poll. This file works out which column each cell belongs to when the table changed between two snapshots.
//
// Say the first snapshot has id (attnum 1), a (2) and b (3), and the next has id (1), a (2) and c (4): b was dropped and
// c added. A row with four cells can only be 1, 2, 3, 4, and a row with two only 1, 2. A row with three is 1, 2, 3 if
// it was written before both changes, and 1, 2, 4 if after them. The name of its last cell does not settle this, since
// b may have been renamed to c before it was dropped. So c is uncertain, and is read from Postgres again for that row.
import type { ColumnMapping } from "../stream/segment.ts";
import type { ColumnSet, SourceColumn } from "./catalog.ts";

/** A column as a Relation message gives it: with no attnum. */
export interface WireColumn {
  name: string;
  typeOid: number;
  identity: boolean;
}

/** An attnum that may have been in use between two snapshots. With neither column, it came and went unseen. */
interface ColumnHistory {
  attnum: number;
  before?: SourceColumn;
  now?: SourceColumn;
  /** Whether a later attnum can be in use while this one is not. */
  optional: boolean;
}

const isPublished = (column: SourceColumn | undefined): boolean => column !== undefined && !column.unpublished;

function historiesBetween(base: ColumnSet, current: ColumnSet): ColumnHistory[] {
  const before = new Map(base.columns.map((column) => [column.attnum, column]));
  const now = new Map(current.columns.map((column) => [column.attnum, column]));
  const histories: ColumnHistory[] = [];
  for (let attnum = 1; attnum <= current.lastAttnum; attnum++) {
    const history = { attnum, before: before.get(attnum), now: now.get(attnum) };
    const added = attnum > base.lastAttnum;
    const [wasSent, isSent] = [history.before, history.now].map(isPublished);
    if (added || wasSent || isSent) histories.push({ ...history, optional: !isSent || (!added && !wasSent) });
  }
  return histories;
}

/**
 * Whether a cell can be this column. Any rename or retype rewrites the column's row in `pg_attribute`. If that row is
 * the same in both snapshots, the cell must have its name and type. If not, the column may have had any in between.
 */
function fits({ before, now }: ColumnHistory, wire: WireColumn): boolean {
  return !before || before.xmin !== now?.xmin || (wire.name === now.name && wire.typeOid === now.typeOid);
}

/** For each cell, every history that it fills in some history that leads from the one snapshot to the other. */
function candidates(wire: WireColumn[], histories: ColumnHistory[]): ColumnHistory[][] {
  const nextFrom = (index: number): number[] => {
    const found: number[] = [];
    for (let next = index + 1; next < histories.length; next++) {
      found.push(next);
      if (!histories[next]?.optional) break;
    }
    return found;
  };
  const reached: number[][] = [];
  for (const column of wire) {
    const next = new Set((reached.at(-1) ?? [-1]).flatMap(nextFrom));
    reached.push([...next].filter((index) => fits(histories[index] as ColumnHistory, column)));
  }
  const lastKept = histories.findLastIndex((history) => isPublished(history.before) && isPublished(history.now));
  let leadsOn = (index: number): boolean => index >= lastKept;
  const viable = reached.toReversed().map((indexes) => {
    const kept = new Set(indexes.filter(leadsOn));
    leadsOn = (index) => nextFrom(index).some((next) => kept.has(next));
    return [...kept].map((index) => histories[index] as ColumnHistory);
  });
  return viable.reverse();
}

/** A cell that could be an excluded column must be blanked. So must one that could be a hashed column, or another. */
function mustBeBlanked(histories: ColumnHistory[]): boolean {
  const columns = histories.map(({ now, before }) => now ?? before);
  return columns.some((column) => column?.excluded ?? (column?.hashedWith && columns.length > 1));
}

function attnumFor(wire: WireColumn, histories: ColumnHistory[]): number {
  if (mustBeBlanked(histories)) return 0;
  if (histories.length === 1) return histories[0]?.now || histories[0]?.before ? histories[0].attnum : 0;
  // A dropped column is compared with nothing, so its name is evidence enough.
  const [named, ...others] = histories.filter((history) => (history.now ?? history.before)?.name === wire.name);
  return named && !named.now && others.length === 0 ? named.attnum : 0;
}

/** The one column that had the cell's name and type in either snapshot, or else 0. */
function likelyAttnum(wire: WireColumn, histories: ColumnHistory[]): number {
  if (mustBeBlanked(histories)) return 0;
  const [alike, ...others] = histories.filter(({ before, now }) =>
    [before, now].some((column) => column?.name === wire.name && column.typeOid === wire.typeOid),
  );
  return alike && others.length === 0 ? alike.attnum : 0;
}

/** Places a Relation message that dates from between two snapshots. If none of it fits, every cell is blanked. */
export function mapColumns(wire: WireColumn[], base: ColumnSet, current: ColumnSet): ColumnMapping {
  const options = candidates(wire, historiesBetween(base, current));
  const uncertain = options.flatMap((histories) =>
    histories.length > 1 ? histories.filter((history) => history.now) : [],
  );
  return {
    cells: wire.map((column, index) => {
      const histories = options[index] ?? [];
      return {
        attnum: attnumFor(column, histories),
        typeOid: column.typeOid,
        identity: column.identity,
        ...(histories.length !== 1 && { likely: likelyAttnum(column, histories) }),
      };
    }),
    uncertain: [...new Set(uncertain.map((history) => history.attnum))],
  };
}
