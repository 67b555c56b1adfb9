// Whether there can be a slot: the server's settings, the functions that walhouse calls, and open transactions.

import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../common/errors.ts";
import { type Finding, sqlFix } from "../common/finding.ts";
import { describeTransaction, type OpenTransaction } from "../engine/stream/transactions.ts";
import { OPEN_TRANSACTIONS } from "./catalog/transactions.ts";
import { readServer, requirementFindings, riskFindings, type ServerFacts, versionFinding } from "./checks/server.ts";
import { quoteText, type Session } from "./connection/session.ts";
import { readPublications } from "./replication/publication.ts";
import { slotName } from "./replication/slot.ts";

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

/** A transaction that ends between two looks this far apart is ordinary traffic. */
const SECOND_LOOK_MS = 1000;

/** Longer than the slot's creation waits. */
const STUCK_SECONDS = 60;

type Blocker = OpenTransaction & { xid: string; seconds: number | null };

/** Gives no rows once the slot is there. */
const BLOCKERS = `
  SELECT xid::text, pid, gid, database, extract(epoch FROM now() - began)::int AS seconds FROM (${OPEN_TRANSACTIONS}) open
  WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL)
  ORDER BY age(open.xid) DESC`;

/** The fix is never offered as a script, since only the transaction's owner knows whether its work may be lost. */
function blockerFinding(blocker: Blocker): Finding {
  const { pid, gid, seconds } = blocker;
  const age = seconds === null ? "" : `, which began ${seconds} s ago`;
  return {
    level: gid !== null || (seconds ?? 0) >= STUCK_SECONDS ? "error" : "warning",
    message: `The slot cannot be created until the end of ${describeTransaction(blocker)}${age}`,
    fix:
      gid === null
        ? `Wait for it, or end it with SELECT pg_terminate_backend(${pid});`
        : `In that database, run COMMIT PREPARED ${quoteText(gid)}; or ROLLBACK PREPARED ${quoteText(gid)};`,
  };
}

/** A new slot waits for every transaction that has written, in any database of the server. */
export async function slotBlockerFindings(session: Session, pipe: string): Promise<Finding[]> {
  const look = (): Promise<Blocker[]> => session.query(BLOCKERS, [slotName(pipe)]);
  const first = new Set((await look()).map(({ xid }) => xid));
  if (first.size === 0) return [];
  await sleep(SECOND_LOOK_MS);
  return (await look()).filter(({ xid }) => first.has(xid)).map(blockerFinding);
}
