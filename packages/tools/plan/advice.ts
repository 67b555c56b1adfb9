// Safer ways, by Postgres's message or by the kind of a backfill's reason. The first match wins.

import type { Reason, ReasonKind } from "../../engine/catalog/reasons.ts";

const KEEP_AN_IDENTITY =
  "Swap the key in one statement: ALTER TABLE … DROP CONSTRAINT …, ADD PRIMARY KEY …; or run ALTER TABLE … REPLICA IDENTITY FULL before you drop it, and REPLICA IDENTITY DEFAULT once the new one is there.";

const FOR_REFUSALS: [RegExp, string][] = [
  [/does not have a replica identity/, KEEP_AN_IDENTITY],
  [/to unlogged because it is part of a publication/, "Take the table out of `tables`, and deploy that first."],
  [
    /replica identity/i,
    "Keep the publication's row filter within the table's key, and the key within its column list.",
  ],
  [/publication/, "Change the publication's row filter or column list first, in the same transaction."],
  [/at or near "[$:]"/, "Fill in the file's placeholders, and pipe the result to `walhouse plan -`."],
];

const SWAP_COLUMNS =
  "Add a column of the new type, fill it with UPDATEs in batches, and swap the two names. Only the updates are streamed.";

const FOR_COPIES: Partial<Record<ReasonKind, string>> = {
  "default-unknown":
    "Add the column with no default or a constant one, apart from any statement that rewrites the table. Then SET DEFAULT, and fill it with UPDATEs in batches, which are streamed.",
  "column-retyped": SWAP_COLUMNS,
  "column-rewritten": SWAP_COLUMNS,
  "type-changed": "Add a new label and UPDATE the rows that have the old one, instead of renaming it.",
  "default-omitted": "Add the column with no default. Then SET DEFAULT, and fill it with UPDATEs.",
  "unstreamed-change": "Give the table a primary key first.",
};

export const wayAroundRefusal = (message: string): string | null =>
  FOR_REFUSALS.find(([pattern]) => pattern.test(message))?.[1] ?? null;
export const wayAroundCopy = (reasons: Reason[]): string | null =>
  reasons.map(({ kind }) => FOR_COPIES[kind]).find(Boolean) ?? null;

export const refusedWritesWarning = (table: string, reason: string, place: string): string =>
  `After ${place}, Postgres refuses the application's updates and deletes on ${table}, since ${reason}. That lasts until a later statement mends it, or a poll takes the table out of the publication. ${KEEP_AN_IDENTITY}`;

export const newLabelWarning = (place: string): string =>
  `${place} uses an enum label that is added in the same file. Postgres refuses that if your tool runs the file in one transaction. Add the label in a migration of its own.`;
