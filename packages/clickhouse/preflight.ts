import { hasCode, WalhouseError } from "../core/errors.ts";
import { type Finding, finding, sqlFix } from "../core/finding.ts";
import { quoteName } from "./quote.ts";
import type { Target } from "./target.ts";

/** A long-term support release. */
const OLDEST = { year: 25, month: 8 };

const PRIVILEGES = "SELECT, INSERT, ALTER, CREATE TABLE, DROP TABLE";

// An old server has no cloud_mode, and getSetting would fail there before its version could be named.
const SERVER = `SELECT version() AS version, engine,
    (SELECT count() FROM system.settings WHERE name = 'cloud_mode' AND value IN ('1', 'true')) > 0 ? 'cloud' : 'own' AS hosting
  FROM system.databases WHERE name = currentDatabase()`;

interface Server {
  version: string;
  engine: string;
  hosting: "cloud" | "own";
}

function versionFinding({ version }: Server): Finding {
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
const engineFinding = ({ engine, hosting }: Server, database: string): Finding =>
  finding(
    engine === "Atomic" || hosting === "cloud",
    `database ${database} is ${engine}`,
    "error",
    `ClickHouse database ${database} has the ${engine} engine, and must be Atomic or in ClickHouse Cloud`,
    { fix: "CREATE DATABASE replica ENGINE = Atomic; -- and name it in the URL" },
  );

async function serverFindings(target: Target): Promise<Finding[]> {
  const [server] = await target.query<Server>(SERVER);
  if (!server)
    throw new WalhouseError("CLICKHOUSE_LOGIN", `${target.user} has no grant on database ${target.database}`);
  return [versionFinding(server), engineFinding(server, target.database)];
}

/** Throws if the server's version or the database's engine is not supported. It makes one query. */
export async function requireUsableTarget(target: Target): Promise<void> {
  const obstacle = (await serverFindings(target)).find(({ level }) => level === "error");
  if (obstacle) throw new WalhouseError("CLICKHOUSE_NOT_READY", `${obstacle.message}. Fix: ${obstacle.fix}`);
}

async function grantFinding(target: Target): Promise<Finding> {
  const scope = `${PRIVILEGES} ON ${quoteName(target.database)}.*`;
  const fix = sqlFix(`GRANT ${scope} TO ${quoteName(target.user)};`);
  try {
    const granted = (await target.text(`CHECK GRANT ${scope}`)).trim() === "1";
    return finding(
      granted,
      `${target.user} has the grants it needs`,
      "error",
      `${target.user} lacks some ClickHouse grants`,
      fix,
    );
  } catch (error) {
    if (!hasCode(error, "CLICKHOUSE_REJECTED")) throw error;
    return { level: "unchecked", message: `The grants could not be checked: ${error.message}`, ...fix };
  }
}

export async function targetFindings(target: Target): Promise<Finding[]> {
  return [...(await serverFindings(target)), await grantFinding(target)];
}
