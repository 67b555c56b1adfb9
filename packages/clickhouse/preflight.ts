import { hasCode, WalhouseError } from "../common/errors.ts";
import { type Finding, finding, sqlFix } from "../common/finding.ts";
import { quoteName } from "./quote.ts";
import type { Target } from "./target.ts";

/** A long-term support release. */
const OLDEST = { year: 25, month: 8 };

export interface Grant {
  /** What stands between GRANT and TO. */
  privileges: string;
  /** Set if rows replicate without this grant: what goes wrong instead. */
  without?: string;
}

/** Every grant that walhouse uses. `tables` is SQL for the tables of its database, such as `shop.*`. */
export const grantsOn = (tables: string): Grant[] => [
  { privileges: `SELECT, INSERT, ALTER, CREATE TABLE, DROP TABLE ON ${tables}` },
  // Every user has this one, unless the server sets `table_engines_require_grant`.
  { privileges: "TABLE ENGINE ON ReplacingMergeTree" },
  { privileges: `OPTIMIZE ON ${tables}`, without: 'a "statusTable" holds repeated rows' },
  { privileges: "SELECT ON system.mutations", without: "a delete that keeps failing is not reported" },
];

// An old server has no cloud_mode, and getSetting would fail there before its version could be named.
const SERVER = `SELECT version() AS version, engine,
    (SELECT count() FROM system.settings WHERE name = 'cloud_mode' AND value IN ('1', 'true')) > 0 ? 'cloud' : 'own' AS hosting
  FROM system.databases WHERE name = currentDatabase()`;

interface TargetFacts {
  version: string;
  engine: string;
  hosting: "cloud" | "own";
}

function versionFinding({ version }: TargetFacts): Finding {
  const [year = 0, month = 0] = version.split(".").map(Number);
  const supported = year > OLDEST.year || (year === OLDEST.year && month >= OLDEST.month);
  return finding(supported, `ClickHouse ${version}`, "error", `ClickHouse ${version} is too old`, {
    fix: `Upgrade to ${OLDEST.year}.${OLDEST.month} or newer.`,
  });
}

/**
 * The engine must give each table a UUID and be able to exchange two. Outside ClickHouse Cloud, a Replicated database
 * would put our tables on every node, and each node's rows on that node alone.
 */
const engineFinding = ({ engine, hosting }: TargetFacts, database: string): Finding =>
  finding(
    engine === "Atomic" || hosting === "cloud",
    `database ${database} is ${engine}`,
    "error",
    `ClickHouse database ${database} has the ${engine} engine, and must be Atomic or in ClickHouse Cloud`,
    { fix: "CREATE DATABASE replica ENGINE = Atomic; -- and name it in the URL" },
  );

async function serverFindings(target: Target): Promise<Finding[]> {
  const [server] = await target.query<TargetFacts>(SERVER);
  if (!server)
    throw new WalhouseError("CLICKHOUSE_LOGIN", `${target.user} has no grant on database ${target.database}`);
  return [versionFinding(server), engineFinding(server, target.database)];
}

/** Throws if the server's version or the database's engine is not supported. It makes one query. */
export async function requireUsableTarget(target: Target): Promise<void> {
  const obstacle = (await serverFindings(target)).find(({ level }) => level === "error");
  if (obstacle) throw new WalhouseError("CLICKHOUSE_NOT_READY", `${obstacle.message}. Fix: ${obstacle.fix}`);
}

/** Nothing, if the user has the grant. */
async function missingGrant(target: Target, { privileges, without }: Grant): Promise<Finding | undefined> {
  const fix = sqlFix(`GRANT ${privileges} TO ${quoteName(target.user)};`);
  try {
    if ((await target.text(`CHECK GRANT ${privileges}`)).trim() === "1") return undefined;
  } catch (error) {
    if (!hasCode(error, "CLICKHOUSE_REJECTED")) throw error;
    return { level: "unchecked", message: `A grant could not be checked: ${error.message}`, ...fix };
  }
  return without
    ? { level: "warning", message: `${target.user} lacks a ClickHouse grant, without which ${without}`, ...fix }
    : { level: "error", message: `${target.user} lacks a ClickHouse grant that it needs`, ...fix };
}

async function grantFindings(target: Target): Promise<Finding[]> {
  const grants = grantsOn(`${quoteName(target.database)}.*`);
  const missing = (await Promise.all(grants.map((grant) => missingGrant(target, grant)))).filter((found) => !!found);
  return missing.length > 0 ? missing : [{ level: "ok", message: `${target.user} has the grants it needs` }];
}

export async function targetFindings(target: Target): Promise<Finding[]> {
  return [...(await serverFindings(target)), ...(await grantFindings(target))];
}
