// Why a table's rows must be copied again. A reason is stored as its kind and the names that it concerns, so that code
// can tell reasons apart without reading English, and the words can change.

import * as z from "zod/mini";
import { strings } from "../../common/stored.ts";

const WORDS = {
  "first-copy": () => "first copy",
  asked: () => "it was asked for",
  differs: () => "it differs from Postgres",
  "partitions-filled": (names: string) => `only ${names}, since a partition's rows come with no message`,

  // The stream lacks something.
  "changes-missed": (cause: string) => `changes were missed: ${cause}`,
  "parked-changes-lost": () => "changes that were set aside while it was paused are no longer in the bucket",
  "changes-lacked-key": () => "some changes came without the table's key",
  undecodable: (cause: string) => `a transaction that changed it could not be decoded (${cause})`,
  "unstreamed-change": () => "it has changed in a way that is not streamed",
  "history-unknown": () => "the table's history is unknown",
  "state-outdated": () => "the pipe's state is older than what ClickHouse holds, as after a restore of the state",
  "source-replaced": () => "the database was restored or replaced",
  unpublished: () => "the table was out of the publication for a time",
  "schema-moved": () => "the table was moved to another schema, which may not be published",
  "publication-altered": () => "the publication was altered, and may have left out changes for a time",
  "partition-reattached": (name: string) => `partition ${name} was detached and attached again`,
  "was-partition": () => "every column was altered, as happens when a table is attached and detached again",
  "rows-replaced": () => "all its rows were replaced, perhaps while it was unlogged",

  // Earlier rows have other values now.
  "table-rewritten": () => "a column was altered and the table rewritten",
  "column-rewritten": (name: string) => `column ${name} was altered and the table rewritten`,
  "column-retyped": (name: string) => `column ${name} changed type`,
  "column-let-in": (name: string) => `column ${name} was withheld for a time`,
  "hashing-changed": (name: string) => `column ${name} is newly hashed, is no longer hashed, or has a new key`,
  "type-changed": (column: string) => `a label or field of the type of column ${column} changed`,
  "default-omitted": (column: string, why: string) => `the default of column ${column} was omitted: ${why}`,
  "default-unknown": (column: string) => `Postgres has no stored value for column ${column} in earlier rows`,

  // ClickHouse cannot alter the table to fit.
  "key-lost": () => "it lost its key",
  "key-gained": () => "it gained a key",
  "key-redefined": () => "the key was defined again",
  "key-changed": () => "the key was renamed, retyped, reordered or redefined",
  "order-changed": (setting: string) => `${setting} changed, or one of its columns was renamed or retyped`,
  "order-nullable": (column: string) => `column ${column}, which orders or partitions the table, now allows NULL`,
  "value-unfit": (column: string) => `a value does not fit column ${column}, which ClickHouse cannot widen in place`,
  "prefix-changed": () => "metadataPrefix changed",
  "dotted-name": () => "ClickHouse cannot make this change beside a column with a dot in its name",

  "alter-refused": (message: string) => `ClickHouse cannot alter it: ${message}`,

  // Something went wrong in ClickHouse.
  "values-lost": (column: string) => `a merge ran while column ${column} was renamed in ClickHouse`,

  // Some rows must go and others stay, and no deletion can tell them apart.
  "state-lost": () => "walhouse has lost its state",
  "range-unknown": (event: string) => `${event}, and its rows cannot be told by their values`,
  "partition-not-alone": (name: string) => `partition ${name} cannot be copied alone`,

  interrupted: (event: string) => `${event} during a copy`,
  /** From a state of an earlier format, which stored its reasons as English. */
  other: (words: string) => words,
} satisfies Record<string, (...subjects: string[]) => string>;

export type ReasonKind = keyof typeof WORDS;

export const storedReason = z.object({ kind: z.enum(Object.keys(WORDS) as ReasonKind[]), subjects: strings });
export type Reason = z.infer<typeof storedReason>;

export const because = <Kind extends ReasonKind>(
  kind: Kind,
  ...subjects: Parameters<(typeof WORDS)[Kind]>
): Reason => ({
  kind,
  subjects,
});

export const describeReasons = (reasons: Reason[]): string =>
  reasons.map(({ kind, subjects }) => (WORDS[kind] as (...subjects: string[]) => string)(...subjects)).join("; ");
