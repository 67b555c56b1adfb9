// Folds a new snapshot of one table into its entry.

import { hash } from "node:crypto";
import { HASH_BYTES, type HashKey } from "../../common/hash-key.ts";
import { expressionTokens, hasColumnRules, Overrides, type TableRules } from "../../settings/overrides.ts";
import type { Settings } from "../../settings/schema.ts";
import { defaultTarget, qualified, type TableName } from "../../settings/table-names.ts";
import type { Position } from "../stream/position.ts";
import { testable } from "./bounds.ts";
import {
  type ColumnDecision,
  type ColumnSet,
  type ColumnSnapshot,
  type SourceColumn,
  type SourceTable,
  type SourceTableSummary,
  type TableSnapshot,
  withheldAttnums,
} from "./catalog.ts";
import { keptPartitions, missingValueOf, whyInvalidated } from "./evidence.ts";
import type { ColumnPast, Lineage } from "./lineage.ts";
import { because } from "./reasons.ts";

/** What a mode adds to the comparison of snapshots. */
export interface CatalogMode {
  name: string;
  /** Whether `evidence` shows a change that the stream does not bring. `prefilled` is as in `Moment`. */
  hasUnstreamedChange?(before: SourceTable, now: TableSnapshot, prefilled: ReadonlySet<number>): boolean;
}

/**
 * Decides which columns may leave Postgres. Everything goes by its result: the poller blanks the cells of an excluded
 * column, and all else reads only the columns of the layout, which lacks it. The cells of a hashed column are hashed
 * wherever they are read from Postgres.
 */
export interface ColumnPolicy {
  /** Gives each table what is `borrowed` from the others. It needs all of them, and what is known of each by its OID. */
  compare(
    tables: TableSnapshot[],
    known: ReadonlyMap<number, SourceTableSummary>,
    overrides: Overrides,
  ): TableSnapshot[];
  /** `columns` has a decision for each of the table's. With a `doubt`, the table waits for clearer settings. */
  decide(
    table: TableSnapshot,
    known: { overrides: Overrides; formerNames: TableName[]; pastsOf: (column: ColumnSnapshot) => ColumnPast[] },
  ): { rules: TableRules; columns: PolicyDecision[]; doubt?: string };
  /** For a column that has only a name, such as one that Postgres has dropped. */
  keepsOut(rules: TableRules, name: string, isHashed: boolean): boolean;
}

export type PolicyDecision = Omit<ColumnDecision, "hashedWith"> & { hashed?: boolean };

export interface CatalogContext {
  settings: Settings;
  /** Only a preview, such as `plan`, may lack a key that the settings need. */
  hashKey?: HashKey;
  extensions: { modes: CatalogMode[]; columns: ColumnPolicy };
}

export interface Moment {
  /** The end of the WAL just after the snapshot. */
  revision: Position;
  /** A transaction id taken just after the snapshot. */
  xid: number;
  /** How far the poller has read. */
  position: Position;
  /** Partitions with a new file in which no row from before the last snapshot was found. */
  replaced: ReadonlySet<number>;
  /** Partitions, new or replaced, that their mode has found may have come with rows that the stream lacks. */
  prefilled?: ReadonlySet<number>;
}

/** The settings that bear on a table's entry. */
export class CatalogSettings {
  readonly overrides: Overrides;
  readonly metadataPrefix: string;
  readonly hashKey: HashKey | undefined;
  readonly #digest: string;

  constructor({ overrides, metadataPrefix }: Settings, hashKey?: HashKey) {
    this.hashKey = hashKey;
    this.overrides = new Overrides(overrides);
    this.metadataPrefix = metadataPrefix;
    this.#digest = hash("sha1", JSON.stringify([overrides, metadataPrefix]) + (hashKey?.fingerprint ?? ""));
  }

  digestWith(table: TableSnapshot): string {
    return hash("sha1", this.#digest + JSON.stringify(table), "base64");
  }

  targetNameOf(table: TableName): string {
    return this.overrides.rulesFor(table).target ?? defaultTarget(table);
  }
}

const UNKNOWN = { kind: "unknown" } as const;

/** The columns as of the poller's position, for an entry that is about to get a new revision. That may withhold any default. */
export const baseOf = (table: SourceTable, position: Position): ColumnSet =>
  (position < table.revision && table.base) || {
    columns: table.columns.map((column) => ({ ...column, missingValue: UNKNOWN })),
    lastAttnum: table.lastAttnum,
  };

/** The earlier names, newest first, under which the settings have rules for the table's columns. */
function formerNamesOf(
  before: SourceTable | undefined,
  now: TableName,
  lineage: Lineage,
  overrides: Overrides,
): TableName[] {
  const own = before ? [{ schema: before.schema, name: before.name }, ...before.formerNames] : [];
  const distinct = new Map([...own, ...lineage.tableNames].map((name) => [qualified(name), name]));
  distinct.delete(qualified(now));
  return [...distinct.values()].filter((name) => hasColumnRules(overrides.rulesFor(name)));
}

/** A name in `types`, `orderBy` or `partitionBy` follows its column through renames, as long as the settings keep it. */
function followNames(names: string[], { types, orderBy = [], partitionBy = "" }: TableRules): string[] {
  const placing = [...orderBy, ...expressionTokens(partitionBy).map(({ name }) => name)];
  return names.filter((name) => Object.hasOwn(types, name) || placing.includes(name));
}

/** With no key, a preview takes it to be the one that the column has, and makes up the hash. */
function withHashing(
  column: SourceColumn,
  pasts: ColumnPast[],
  key: HashKey | undefined,
  isNew: boolean,
): SourceColumn {
  const hashedWith = key?.fingerprint ?? pasts.find((past) => past.hashedWith)?.hashedWith ?? "unknown";
  // No hash is among an enum's labels.
  const hashed = { ...column, hashedWith, labels: undefined };
  if (!isNew || column.missingValue.kind !== "stored") return hashed;
  const text = key?.hashText(column.missingValue.text) ?? "0".repeat(HASH_BYTES);
  return { ...hashed, missingValue: { kind: "stored", text } };
}

function observeColumns(
  before: SourceTable | undefined,
  now: TableSnapshot,
  lineage: Lineage,
  hashKey: HashKey | undefined,
  decide: (pastsOf: (column: ColumnSnapshot) => ColumnPast[]) => ReturnType<ColumnPolicy["decide"]>,
): { rules: TableRules; columns: SourceColumn[]; doubt?: string } {
  const old = new Map(before?.columns.map((column) => [column.attnum, column]));
  const kept = before ? keptPartitions(before, now) : [];
  const pastsOf = ({ attnum, name }: ColumnSnapshot): ColumnPast[] =>
    [old.get(attnum) ?? [], lineage.columns.get(name) ?? []].flat();
  const decided = decide(pastsOf);
  const { types } = decided.rules;
  const columns = now.columns.map((column, place): SourceColumn => {
    const { hashed, ...decision } = decided.columns[place] as PolicyDecision;
    const followed = followNames([...pastsOf(column).flatMap((past) => past.knownAs), column.name], decided.rules);
    const known = { ...column, ...decision, knownAs: [...new Set([...decision.knownAs, ...followed])] };
    if (decision.excluded) return { ...known, missingValue: UNKNOWN };
    const typed = followed.findLast((name) => Object.hasOwn(types, name));
    const was = old.get(column.attnum);
    const missingValue = before ? (was?.missingValue ?? missingValueOf(column, before, kept)) : UNKNOWN;
    const plain: SourceColumn = { ...known, typeOverride: typed && types[typed], missingValue };
    const observed = hashed ? withHashing(plain, pastsOf(column), hashKey, !was) : plain;
    return was && was.hashedWith !== observed.hashedWith ? { ...observed, missingValue: UNKNOWN } : observed;
  });
  return { ...decided, columns };
}

const fingerprintsOf = (columns: SourceColumn[]): string => columns.flatMap((column) => column.typeFingerprints).join();

export function observeTable(
  before: SourceTable | undefined,
  now: TableSnapshot,
  lineage: Lineage,
  { settings, extensions }: { settings: CatalogSettings; extensions: CatalogContext["extensions"] },
  { revision, xid, position, replaced, prefilled = new Set() }: Moment,
): SourceTable {
  const digest = settings.digestWith(now);
  if (before?.digest === digest && !before.absent) return before;

  const { overrides, metadataPrefix, hashKey } = settings;
  const formerNames = formerNamesOf(before, now, lineage, overrides);
  const { rules, columns, doubt } = observeColumns(before, now, lineage, hashKey, (pastsOf) =>
    extensions.columns.decide(now, { overrides, formerNames, pastsOf }),
  );
  const reason = before ? whyInvalidated(before, now, columns, replaced) : because("history-unknown");
  const tracked = before && !before.absent ? before : undefined;
  const oldPartitions = new Map(before?.partitions.map((each) => [each.oid, each]));
  const mode = extensions.modes.find(({ name }) => name === now.mode);
  const withheld = withheldAttnums({ columns });
  const { misnamedAs: _, borrowed: _borrowed, ...facts } = now;
  return {
    ...facts,
    columns,
    partitions: now.partitions.map(({ stored: _stored, ...each }) => ({
      ...testable(each, withheld),
      replacedAt: replaced.has(each.oid) ? revision : oldPartitions.get(each.oid)?.replacedAt,
      prefilledAt: prefilled.has(each.oid) ? revision : oldPartitions.get(each.oid)?.prefilledAt,
    })),
    digest,
    revision,
    trackedFrom: tracked?.trackedFrom ?? revision,
    base: tracked && baseOf(tracked, position),
    typesChangedAtXid:
      before && fingerprintsOf(before.columns) === fingerprintsOf(columns) ? before.typesChangedAtXid : xid,
    invalidated: reason ? { at: revision, xid, reason } : (before as SourceTable).invalidated,
    unstreamedAt: before && mode?.hasUnstreamedChange?.(before, now, prefilled) ? revision : before?.unstreamedAt,
    formerNames,
    targetName: rules.target ?? defaultTarget(now),
    rules,
    metadataPrefix,
    doubt: rules.conflict ?? doubt,
  };
}
