// Where the shadow is not like the source: what must not run there, and what fails only there.
import { parseTableName } from "../../../settings/table-names.ts";
import type { Statement } from "../statements.ts";
import type { Refusal } from "./script-runner.ts";
import type { Shadow } from "./shadow.ts";

/** These reach beyond their database: roles, other databases, other sessions, the server's settings or its slots. */
const SERVER_WIDE =
  /\b((CREATE|ALTER|DROP)\s+(ROLE|USER|GROUP|DATABASE|TABLESPACE|SUBSCRIPTION|SYSTEM|OWNED)|REASSIGN\s+OWNED|COMMENT\s+ON\s+(ROLE|DATABASE|TABLESPACE)|GRANT|REVOKE)\b/i;
const SERVER_WIDE_CALL = /\bpg_(terminate_backend|cancel_backend|reload_conf|\w*slot\w*|stat_reset\w*)\s*\(/i;

/** These could reach a real database or a real file from any server. */
const OUTWARD = /^(COPY |(CREATE|ALTER|DROP) (SUBSCRIPTION|TABLESPACE) )/;
const OUTWARD_ANYWHERE = /\bdblink\w*"?\s*\(|\bEXTENSION\b[^;]*\bdblink\b|\b(CREATE|ALTER|DROP)\s+USER\s+MAPPING\b/i;

const DEFINES_ROUTINE = /^CREATE (OR REPLACE )?(FUNCTION|PROCEDURE) /;

/** The shadow has none of the source's grants and owners, so it runs all as one role. That bears on no plan. */
export const isAboutRights = ({ head }: Statement): boolean =>
  /^(GRANT|REVOKE|SET (SESSION |LOCAL )?(ROLE|SESSION AUTHORIZATION)) /.test(head);

export function whySkipped({ sql, head }: Statement, { shared }: Pick<Shadow, "shared">): string | undefined {
  if (head.startsWith("\\")) return "it is a command of psql's";
  if (DEFINES_ROUTINE.test(head)) return undefined;
  if (OUTWARD.test(head) || OUTWARD_ANYWHERE.test(sql)) return "it reaches outside the database";
  const isServerWide = head.startsWith("DO ") ? SERVER_WIDE.test(sql) : SERVER_WIDE.exec(head)?.index === 0;
  return shared && (isServerWide || SERVER_WIDE_CALL.test(sql))
    ? "it could change the shadow's whole server"
    : undefined;
}

/** What the shadow lacks, if that may be why it refuses a statement. `unreadable` are the tables that were not dumped. */
export function whatIsLacking(
  { head }: Statement,
  { sqlState, message }: Refusal,
  { shared }: Pick<Shadow, "shared">,
  unreadable: string[],
): string | undefined {
  // A foreign key, or a subquery that finds nothing, may fail on empty tables alone.
  if (/^(INSERT|UPDATE|MERGE|WITH|DO|CALL|SELECT)\b/.test(head) && ["23502", "23503", "P0002"].includes(sqlState))
    return "the source's rows";
  if (shared && /^role .* does not exist/.test(message)) return "the source's roles";
  if (/^tablespace .* does not exist/.test(message)) return "the source's tablespaces";
  if (/\bdblink|^user mapping/.test(message)) return "the source's ways to other servers";
  const missing = /^(?:relation|table) "(.*)" does not exist/.exec(message)?.[1];
  const isUnreadable = unreadable.some((table) => table === missing || parseTableName(table).name === missing);
  return isUnreadable ? "the tables that this role may not read" : undefined;
}
