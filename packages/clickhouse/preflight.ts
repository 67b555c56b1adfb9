import { hasCode } from "../core/errors.ts";
import { type Finding, finding } from "../core/finding.ts";
import { quoteName } from "./quote.ts";
import type { Target } from "./target.ts";

const PRIVILEGES = "SELECT, INSERT, ALTER, CREATE TABLE, DROP TABLE";

/** These give each table a UUID, and can exchange two tables. */
const ENGINES = ["Atomic", "Shared", "Replicated"];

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
  const [{ version, engine } = { version: "", engine: "" }] = await target.query<{ version: string; engine: string }>(
    "SELECT version() AS version, (SELECT engine FROM system.databases WHERE name = currentDatabase()) AS engine",
  );
  const message = `ClickHouse database ${target.database} has the ${engine} engine, which cannot exchange tables`;
  return [
    { level: "ok", message: `ClickHouse ${version}` },
    finding(
      ENGINES.includes(engine),
      `database ${target.database} is ${engine}`,
      "error",
      message,
      "CREATE DATABASE replica ENGINE = Atomic; -- and name it in the URL",
    ),
    await grantFinding(target),
  ];
}
