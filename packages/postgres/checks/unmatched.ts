import { type Finding, problemFinding } from "../../core/finding.ts";
import { isPattern, matcher, qualified, type TableName } from "../../core/settings/table-names.ts";
import type { Session } from "../connection/session.ts";

type Lookalike = TableName & { kind: string };

const LOOKALIKES = `
  SELECT nspname AS schema, relname AS name,
    CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' ELSE 'sequence' END AS kind
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('v', 'm', 'f', 'S')`;

function unmatchedFinding(entry: string, lookalikes: Lookalike[]): Finding {
  const found = isPattern(entry) ? undefined : lookalikes.find(matcher(entry));
  if (found)
    return problemFinding({
      code: "SETTINGS_INVALID",
      message: `${qualified(found)} in \`tables\` is a ${found.kind}, and Postgres publishes only the changes of tables`,
    });
  return problemFinding(
    { code: "TABLE_MISSING", message: `"${entry}" in \`tables\` matches no table (names are case-sensitive)` },
    isPattern(entry) ? "warning" : "error",
  );
}

/** Explains the entries of the `tables` setting that select nothing. */
export async function unmatchedFindings(session: Session, entries: string[]): Promise<Finding[]> {
  const lookalikes = entries.length > 0 ? await session.query<Lookalike>(LOOKALIKES) : [];
  return entries.map((entry) => unmatchedFinding(entry, lookalikes));
}
