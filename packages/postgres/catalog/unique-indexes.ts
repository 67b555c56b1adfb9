// The indexes that can serve as a table's key, and as its replica identity.
import type { TableName } from "../../settings/table-names.ts";
import { quoteName, quoteTable } from "../connection/session.ts";

export interface UniqueIndex {
  /** Its constraint's OID if it has one, since that outlasts a rebuild of the index. */
  id: number;
  name: string;
  primary: boolean;
  identity: boolean;
  columns: string[];
}

export interface Indexed extends TableName {
  /** As in `pg_class.relreplident`: default, nothing, full or index. */
  identity: "d" | "n" | "f" | "i";
  /** The primary key first. */
  keys: UniqueIndex[];
}

/** A condition on `pg_index`. */
export const USABLE_INDEX = "indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL";

/** A subquery that gives the `keys` of the relation `c`. */
export const UNIQUE_INDEXES = `
  (SELECT coalesce(json_agg(json_build_object(
      'id', coalesce((SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u')), indexrelid)::int8,
      'name', (SELECT relname FROM pg_class WHERE oid = indexrelid), 'primary', indisprimary, 'identity', indisreplident,
      'columns', k.columns) ORDER BY indisprimary DESC, indisreplident DESC, indexrelid), '[]')
    FROM pg_index, LATERAL (
      SELECT array_agg(attname ORDER BY place) AS columns, bool_and(attnotnull) AS required
      FROM unnest(indkey::int2[]) WITH ORDINALITY u(attnum, place)
      JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.attnum WHERE place <= indnkeyatts) k
    WHERE indrelid = c.oid AND ${USABLE_INDEX} AND k.required)`;

/** What every update and delete carries of the old row. */
export type Identity = UniqueIndex | "full";

export function identityOf({ identity, keys }: Indexed): Identity | undefined {
  if (identity === "f") return "full";
  return keys.find((index) => (identity === "d" ? index.primary : identity === "i" && index.identity));
}

export function identitySql(table: TableName, identity: Identity): string {
  const choice =
    identity === "full" ? "FULL" : identity.primary ? "DEFAULT" : `USING INDEX ${quoteName(identity.name)}`;
  return `ALTER TABLE ${quoteTable(table)} REPLICA IDENTITY ${choice};`;
}
