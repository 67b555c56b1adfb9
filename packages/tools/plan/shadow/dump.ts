// Reads the source's schema with pg_dump.
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import type { ClientConfig } from "pg";
import { WalhouseError } from "../../../common/errors.ts";
import { spawnTethered } from "../../../dev/tether.js";
import { quoteTable, type Session } from "../../../postgres/connection/session.ts";

/** The environment keeps the password off a program's command line. libpq reads its CAs from a file, which goes into `dir`. */
export function libpqEnv(config: ClientConfig, dir: string): NodeJS.ProcessEnv {
  const { host, port, user, password, database, options, ssl } = config;
  const tls = typeof ssl === "object" ? ssl : undefined;
  const caFile = path.join(fs.mkdtempSync(path.join(dir, "tls-")), "ca.pem");
  fs.writeFileSync(caFile, [tls?.ca ?? []].flat().join("\n"));
  return {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("PG"))),
    PGHOST: host,
    PGPORT: String(port),
    PGUSER: user || undefined,
    PGPASSWORD: String(password),
    PGDATABASE: database || undefined,
    PGOPTIONS: options,
    PGAPPNAME: "walhouse",
    PGCONNECT_TIMEOUT: "20",
    PGSSLMODE: tls ? (tls.checkServerIdentity ? "verify-ca" : "verify-full") : "disable",
    PGSSLROOTCERT: tls && caFile,
  };
}

const UNREADABLE = `
  SELECT nspname AS schema, relname AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
    AND NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))`;

/** pg_dump locks every table that it dumps, and that takes the right to read it. */
export const unreadableTables = (session: Session): Promise<{ schema: string; name: string }[]> =>
  session.query(UNREADABLE);

const OPTIONS = [
  "--schema-only",
  "--encoding=UTF8",
  "--no-password",
  "--no-owner",
  "--no-privileges",
  "--no-tablespaces",
  "--no-security-labels",
  "--no-subscriptions",
  "--lock-wait-timeout=2000",
];

export async function dumpSchema(
  bin: string,
  env: NodeJS.ProcessEnv,
  without: { schema: string; name: string }[],
  signal?: AbortSignal,
): Promise<string> {
  const excluded = without.map((table) => `--exclude-table=${quoteTable(table)}`);
  const { child, exited } = spawnTethered([path.join(bin, "pg_dump"), ...OPTIONS, ...excluded], {
    env,
    stdio: ["ignore", "pipe", "pipe"],
  });
  signal?.addEventListener("abort", () => child.kill(), { once: true });
  const [{ code }, sql, errors] = await Promise.all([exited, text(child.stdout!), text(child.stderr!)]);
  if (code === 0) return sql;
  const isLocked = /LOCK TABLE/.test(errors) && /timeout/.test(errors);
  const cause = isLocked ? "a table is locked, as by a migration under way" : errors.trim().split("\n")[0];
  throw new WalhouseError(
    isLocked ? "POSTGRES_BUSY" : "POSTGRES_REJECTED",
    `pg_dump could not read the source's schema: ${cause}`,
  );
}
