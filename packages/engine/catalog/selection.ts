import {
  isNegated,
  isPattern,
  matcher,
  parseTableName,
  qualified,
  type TableName,
} from "../../settings/table-names.ts";

export interface Selectable extends TableName {
  oid: number;
  kind: "table" | "view" | "materialized view" | "foreign table";
  /** The partitioned tables that it is part of. */
  ancestors: number[];
  /** Whether it is a partition, or belongs to an extension. A pattern never selects those. */
  secondary: boolean;
}

export interface Selection<Table> {
  /** Patterns select only tables. An entry that names something in full may select a view too. */
  selected: Table[];
  namedInFull: Set<number>;
  /** The entries that match nothing. */
  unmatched: string[];
  /** What a `!pattern` leaves out. */
  negated: Set<number>;
}

/** Applies the `tables` setting. An entry with `!` wins wherever it stands. */
export function selectTables<Table extends Selectable>(all: Table[], entries: string[]): Selection<Table> {
  const byName = Map.groupBy(all, qualified);
  const matching = (entry: string): Table[] =>
    (isPattern(entry) ? all : (byName.get(qualified(parseTableName(entry))) ?? [])).filter(matcher(entry));
  const negated = new Set(
    entries.filter(isNegated).flatMap((entry) => matching(entry.trim().slice(1)).map(({ oid }) => oid)),
  );
  const positive = entries.filter((entry) => !isNegated(entry));
  const matches = positive.map((entry) =>
    matching(entry).filter(({ kind, secondary }) => !isPattern(entry) || (kind === "table" && !secondary)),
  );
  const oids = new Set(matches.flat().map(({ oid }) => oid)).difference(negated);
  const selected = all.filter(({ oid, ancestors }) => oids.has(oid) && !ancestors.some((parent) => oids.has(parent)));
  return {
    selected,
    namedInFull: new Set(
      matches
        .filter((_, place) => !isPattern(positive[place] ?? ""))
        .flat()
        .map(({ oid }) => oid),
    ),
    unmatched: positive.filter((_, place) => matches[place]?.length === 0),
    negated,
  };
}

/** The names among `texts` that match no table. */
export function namesOfNoTable(texts: string[], all: TableName[]): string[] {
  const names = new Set(all.map(qualified));
  return texts.filter((text) => !isPattern(text) && !names.has(qualified(parseTableName(text))));
}
