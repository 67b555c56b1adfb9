import type { Obstacle } from "../../engine/catalog/catalog.ts";
import { qualified } from "../../settings/table-names.ts";
import { quoteTable } from "../connection/session.ts";
import type { RelationRow } from "./queries.ts";
import { identityOf, identitySql, type UniqueIndex } from "./unique-indexes.ts";

/** The index whose columns every update and delete carries. Under FULL, any of them will do. */
function identityKey(relation: RelationRow): UniqueIndex | undefined {
  const identity = identityOf(relation);
  return identity === "full" ? relation.keys[0] : identity;
}

function noKey(relation: RelationRow, subject: string, [index] = relation.keys): Obstacle {
  if (index) return { reason: `the replica identity of ${subject} is not its key`, fix: identitySql(relation, index) };
  const fix = `ALTER TABLE ${quoteTable(relation)} ADD PRIMARY KEY (...); -- not DEFERRABLE`;
  return { reason: `${subject} has no usable key`, fix };
}

/** From 18 on, Postgres refuses updates to a published table whose identity has a column that it does not publish. */
const unsentInIdentity = (
  relation: RelationRow,
  subject: string,
  generated: string[],
  keys: UniqueIndex[],
): Obstacle => ({
  reason: `${subject} has REPLICA IDENTITY FULL, and the server does not publish its generated column ${generated[0]}`,
  fix: noKey(relation, subject, keys).fix,
});

/**
 * The key, or what keeps the table from being published. Publishing a table or partition with no
 * replica identity would make the application's own updates fail.
 */
export function findKey(
  root: RelationRow,
  leaves: RelationRow[],
  generated: string[],
  version: number,
): UniqueIndex | Obstacle {
  const key = identityKey(root);
  if (!key) return noKey(root, "it");
  // A new partition inherits a primary key, but no replica identity, and would refuse updates from the start.
  if (root.kind === "p" && !root.keys.some(({ primary }) => primary))
    return { reason: "it is partitioned and has no primary key", fix: noKey(root, "it", []).fix };
  const covers = (other?: UniqueIndex): boolean => key.columns.every((name) => other?.columns.includes(name));
  for (const leaf of leaves) {
    const subject = leaf === root ? "it" : `partition ${qualified(leaf)}`;
    if (leaf.identity === "f" && generated.length > 0 && version >= 180000)
      return unsentInIdentity(leaf, subject, generated, leaf.keys.filter(covers));
    if (leaf.identity !== "f" && !covers(identityKey(leaf))) return noKey(leaf, subject, leaf.keys.filter(covers));
  }
  const unsent = key.columns.find((name) => generated.includes(name));
  return unsent ? { reason: `its key column ${unsent} is generated, and the server does not publish it` } : key;
}
