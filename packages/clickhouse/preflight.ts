import { hasCode } from "../core/errors.ts";
import { type Finding, finding } from "../core/finding.ts";
import { quoteName } from "./quote.ts";
import type { Target } from "./target.ts";

const PRIVILEGES = "SELECT, INSERT, ALTER, CREATE TABLE, DROP TABLE";

/**
 * The engine must give each table a UUID and be able to exchange two. Outside ClickHouse Cloud, a Replicated database
 * would put our tables on every node, and each node's rows on that node alone.
 */
const DATABASE = `SELECT version() AS version, engine, engine = 'Atomic' OR getSetting('cloud_mode') ? 'yes' : 'no' AS usable
  FROM system.databases WHERE name = currentDatabase()`;

async function grantFinding(target: Target): Promise<Finding> {
  const scope = `${PRIVILEGES} ON ${quoteName(target.database)}.*`;
  const fix = `GRANT ${scope} TO ${quoteName(target.user)};`;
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
    return { level: "unchecked", message: `The grants could not be checked: ${error.message}`, fix };
  }
}

export async function targetFindings(target: Target): Promise<Finding[]> {
  const [row] = await target.query<{ version: string; engine: string; usable: string }>(DATABASE);
  const { version, engine, usable } = row ?? {};
  const message = `ClickHouse database ${target.database} has the ${engine} engine, and must be Atomic or in ClickHouse Cloud`;
  return [
    { level: "ok", message: `ClickHouse ${version}` },
    finding(
      usable === "yes",
      `database ${target.database} is ${engine}`,
      "error",
      message,
      "CREATE DATABASE replica ENGINE = Atomic; -- and name it in the URL",
    ),
    await grantFinding(target),
  ];
}
