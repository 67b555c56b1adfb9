import { hasCode } from "../common/errors.ts";
import { type Finding, sqlFix } from "../common/finding.ts";
import { requirementFindings, riskFindings, versionFinding } from "./checks/server.ts";
import { readServer, type ServerFacts } from "./checks/server-facts.ts";
import type { Session } from "./connection/session.ts";
import { readPublications } from "./replication/publication.ts";

/** These take no argument and change nothing, so they are called: a provider may keep a function and make it fail. */
const CALLED = ["pg_control_system", "pg_current_snapshot", "pg_current_wal_lsn", "pg_current_wal_flush_lsn"];

/** Of these, only the privilege is looked up. */
const LOOKED_UP = [
  "pg_create_logical_replication_slot",
  "pg_drop_replication_slot",
  "pg_logical_slot_peek_binary_changes",
  "pg_replication_slot_advance",
  "pg_logical_emit_message",
  "pg_current_xact_id",
  "pg_relation_size",
  "pg_table_size",
  "pg_blocking_pids",
  "pg_terminate_backend",
];

// The marker is sent as text, so the variant of pg_logical_emit_message that takes bytea is not needed.
const FUNCTIONS = `
  SELECT name, count(oid) > 0 AS present,
    string_agg(oid::regprocedure::text, ', ') FILTER (WHERE NOT has_function_privilege(oid, 'EXECUTE')) AS denied
  FROM unnest($1::text[]) name LEFT JOIN pg_proc ON proname = name AND pronamespace = 'pg_catalog'::regnamespace
    AND 'bytea'::regtype <> ALL(proargtypes::oid[])
  GROUP BY name ORDER BY name`;

interface FunctionRow {
  name: string;
  present: boolean;
  /** The signatures that the role may not call. */
  denied: string | null;
}

const unusable = (name: string, why: string): Finding => ({
  level: "error",
  message: `walhouse needs ${name}(), and ${why}`,
  fix: "Ask the server's provider to allow it.",
});

async function tryFunction(session: Session, server: ServerFacts, row: FunctionRow): Promise<Finding | undefined> {
  const { name, present, denied } = row;
  if (!present) return unusable(name, "this server has no such function");
  if (denied) {
    const fix = sqlFix(`GRANT EXECUTE ON FUNCTION ${denied} TO ${server.role};`);
    return { level: "error", message: `${server.role} may not call ${name}()`, ...fix };
  }
  // The WAL functions fail on a standby, and on Aurora without logical WAL. Both have findings of their own.
  if (!CALLED.includes(name) || server.standby || server.walLevel !== "logical") return undefined;
  try {
    await session.query(`SELECT ${name}()`);
    return undefined;
  } catch (error) {
    if (!hasCode(error, "POSTGRES_REJECTED")) throw error;
    return unusable(name, `the call failed. ${error.message}`);
  }
}

async function functionFindings(session: Session, server: ServerFacts): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const row of await session.query<FunctionRow>(FUNCTIONS, [[...CALLED, ...LOOKED_UP]])) {
    const found = await tryFunction(session, server, row);
    if (found) findings.push(found);
  }
  return findings.length > 0 ? findings : [{ level: "ok", message: `${server.role} may call the functions it needs` }];
}

/** What the server and the role must offer before there can be a slot. The first finding is the version's. */
export async function serverFindings(session: Session, name: string): Promise<Finding[]> {
  const server = await readServer(session, name);
  const version = versionFinding(server);
  if (version.level === "error") return [version];
  return [
    version,
    ...requirementFindings(server, name, (await readPublications(session, name)).main),
    ...(await functionFindings(session, server)),
    ...riskFindings(server),
  ];
}
