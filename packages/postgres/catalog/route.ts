// How a table gets to ClickHouse: by its key through the pipe's publication, or with no key through the append
// publication, or through none.
import type { Keyless, Obstacle } from "../../engine/catalog/catalog.ts";
import { qualified } from "../../settings/table-names.ts";
import { quoteTable } from "../connection/session.ts";
import {
  alterPublicationSql,
  isSound,
  operationsSql,
  type Publication,
  type Publications,
} from "../replication/publication.ts";
import { findKey } from "./keys.ts";
import type { RelationRow } from "./queries.ts";
import type { UniqueIndex } from "./unique-indexes.ts";

export interface Candidate {
  root: RelationRow;
  leaves: RelationRow[];
  owned: boolean;
  namedInFull: boolean;
  /** The generated columns that a publication would not send. */
  generatedIn: (publication: Publication | undefined) => string[];
}

export interface Server {
  publications: Publications;
  version: number;
  replicatesKeyless: boolean;
}

export type Route = { through: "main"; key: UniqueIndex } | { through: keyof Publications | "none"; keyless: Keyless };

/** walhouse takes a table out of the publication only if it could put it back as it was. */
export function canUnpublish(publication: Publication, oid: number): boolean {
  const member = publication.members.get(oid);
  return publication.owned && member !== undefined && member.listed && !member.filtered;
}

/** Why the table writes no WAL that could be published. */
function whyUnpublishable({ root, leaves }: Candidate): Obstacle | undefined {
  if (root.kind === "m") return { reason: "it is a materialized view" };
  const unlogged = leaves.find(({ logged }) => !logged);
  if (!unlogged) return undefined;
  const subject = unlogged === root ? "it" : `partition ${qualified(unlogged)}`;
  return { reason: `${subject} is unlogged`, fix: `ALTER TABLE ${quoteTable(unlogged)} SET LOGGED;` };
}

/** A key is of no use while only someone else can publish the table by it. Until then, it is replicated as before. */
function whyKeyIsUnused({ root, owned }: Candidate, { main, appends }: Publications): Obstacle | undefined {
  if (!main || main.members.has(root.oid) || !appends?.members.has(root.oid) || (owned && main.owned)) return undefined;
  return { reason: `it is not in publication ${main.name}`, fix: alterPublicationSql(main.name, "ADD", root) };
}

export function chooseRoute(table: Candidate, { publications, version, replicatesKeyless }: Server): Route | Obstacle {
  const { root, leaves } = table;
  const { main, appends } = publications;
  const foreign = leaves.find(({ kind }) => kind === "f");
  if (foreign) return { reason: `partition ${qualified(foreign)} is a foreign table` };
  const members = [main, appends].flatMap((publication) => publication?.members.get(root.oid) ?? []);
  if (members.length > 1 && members.some(({ filtered }) => filtered))
    return {
      reason: "it is in both of the pipe's publications, so that one lets through what the other filters",
      fix: "Take it out of one of them.",
    };

  const unpublishable = whyUnpublishable(table);
  if (unpublishable && replicatesKeyless && table.namedInFull)
    return { through: "none", keyless: { ...unpublishable, appends: false } };
  if (unpublishable) return unpublishable;

  const found = findKey(root, leaves, table.generatedIn(main), version);
  const key = "reason" in found ? found : (replicatesKeyless && whyKeyIsUnused(table, publications)) || found;
  if (!("reason" in key)) return { through: "main", key };
  if (!replicatesKeyless) return key;
  const staysInMain = main?.members.has(root.oid) && !canUnpublish(main, root.oid);
  if (!staysInMain && appends && !isSound(appends, "appends"))
    return {
      reason: `publication ${appends.name} must publish inserts and TRUNCATE, and nothing else`,
      fix: operationsSql(appends.name, "appends"),
    };
  return { through: staysInMain ? "main" : "appends", keyless: { ...key, appends: true } };
}
