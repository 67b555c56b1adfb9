import { qualified } from "../../settings/table-names.ts";
import { quoteName } from "../connection/session.ts";
import { type Identity, type Indexed, identityOf, identitySql } from "./unique-indexes.ts";

// Postgres's own rules for when a publication makes it refuse UPDATE and DELETE, from CheckCmdReplicaIdentity.

/** A table or partition that a publication covers. */
export interface CoveredTable extends Indexed {
  generated: { name: string; stored: boolean }[];
  columnList: string[] | null;
  /** The columns that the row filter reads. */
  filterColumns: string[];
}

export interface PublicationRules {
  name: string;
  /** Whether the server demands that the identity's generated columns be published, as it does from 18 on. */
  checksGenerated: boolean;
  publishesStored: boolean;
}

export interface RefusedWrite {
  table: string;
  reason: string;
  /** SQL where some statement mends it; else what to do. */
  fix: string;
}

function whyRefused(table: CoveredTable, identity: Identity | undefined, rules: PublicationRules): string | undefined {
  if (!identity) return "it has no replica identity";
  const { columnList, filterColumns, generated } = table;
  const inIdentity = (name: string): boolean => identity === "full" || identity.columns.includes(name);
  const outside = filterColumns.find((name) => !inIdentity(name));
  if (outside) return `the publication's row filter reads ${outside}, which is not in its replica identity`;
  if (columnList) {
    if (identity === "full") return "it has REPLICA IDENTITY FULL, which allows no column list in the publication";
    const unlisted = identity.columns.find((name) => !columnList.includes(name));
    return unlisted && `the publication's column list lacks ${unlisted}, which is in its replica identity`;
  }
  if (!rules.checksGenerated) return undefined;
  const unsent = generated.find(({ name, stored }) => inIdentity(name) && !(stored && rules.publishesStored));
  return unsent && `its replica identity has the generated column ${unsent.name}, which is not published`;
}

/** No statement that it offers touches a column list or a row filter, since those may withhold data on purpose. */
function fixFor(table: CoveredTable, rules: PublicationRules): string {
  const choices = [...table.keys, "full" as const];
  const fitting = choices.find((identity) => !whyRefused(table, identity, rules));
  if (fitting) return identitySql(table, fitting);
  const current = identityOf(table);
  const withStored = [...(current ? [current] : []), ...choices].find(
    (identity) => !whyRefused(table, identity, { ...rules, publishesStored: true }),
  );
  if (withStored) {
    const publish = `ALTER PUBLICATION ${quoteName(rules.name)} SET (publish_generated_columns = stored);`;
    return withStored === current ? publish : `${identitySql(table, withStored)} ${publish}`;
  }
  return table.columnList
    ? "Give it a key that the column list covers and that holds any row filter's columns, or take it out of the publication."
    : "Give it a primary key with no generated column, or take it out of the publication.";
}

export function refusalOf(table: CoveredTable, rules: PublicationRules): RefusedWrite | undefined {
  const reason = whyRefused(table, identityOf(table), rules);
  return reason ? { table: qualified(table), reason, fix: fixFor(table, rules) } : undefined;
}
