import type { TableReading } from "../core/catalog/catalog.ts";
import { type Finding, finding } from "../core/finding.ts";
import { qualified } from "../core/settings/table-names.ts";
import { quoteName, type Session } from "./connection/session.ts";
import { allOperationsSql, createPublicationSql, readPublication } from "./replication/publication.ts";
import { slotName } from "./replication/slot.ts";

interface Server {
  version: number;
  versionText: string;
  role: string;
  database: string;
  standby: boolean;
  walLevel: string;
  slots: number;
  hasSlot: boolean;
  replicates: boolean;
  onRds: boolean;
  mayCreate: boolean;
  walBounded: boolean;
  encoding: string;
}

const SERVER = `
  SELECT current_setting('server_version_num')::int AS version, split_part(current_setting('server_version'), ' ', 1) AS "versionText",
    quote_ident(current_user) AS role, quote_ident(current_database()) AS database, pg_is_in_recovery() AS standby,
    current_setting('wal_level') AS "walLevel", current_setting('max_replication_slots')::int AS slots,
    (SELECT count(*) < current_setting('max_replication_slots')::int OR count(*) FILTER (WHERE slot_name = $1) > 0
      FROM pg_replication_slots) AS "hasSlot",
    rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'MEMBER'), false) AS replicates,
    to_regrole('rds_replication') IS NOT NULL AS "onRds", has_database_privilege(current_database(), 'CREATE') AS "mayCreate",
    coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1' AS "walBounded",
    current_setting('server_encoding') AS encoding
  FROM pg_roles WHERE rolname = current_user`;

/**
 * Earlier minor releases can run out of memory while decoding (mended in August 2025). From 15 on, they can also read
 * freed memory after a decoding error (mended in November 2025).
 */
const OLDEST_SOUND_MINOR: Record<number, number> = { 14: 19, 15: 15, 16: 11, 17: 7, 18: 1 };

function versionFinding({ version, versionText }: Server): Finding {
  const major = Math.floor(version / 10_000);
  const name = `PostgreSQL ${versionText}`;
  if (major < 14) return { level: "error", message: `${name} is too old`, fix: "Upgrade to 14 or newer." };
  const minor = OLDEST_SOUND_MINOR[major] ?? 0;
  return finding(
    version % 10_000 >= minor,
    name,
    "warning",
    `${name} has known faults in logical decoding`,
    `Update to ${major}.${minor} or newer.`,
  );
}

/** What the server and the role must offer before there can be a slot. */
export async function serverFindings(session: Session, name: string): Promise<Finding[]> {
  const server = await session.one<Server>(SERVER, [slotName(name)]);
  const { role, onRds } = server;
  const version = versionFinding(server);
  if (version.level === "error") return [version];
  const publication = await readPublication(session, name);
  return [
    version,
    finding(!server.standby, "it is a primary", "error", "This server is a standby", "Use the primary's address."),
    finding(
      server.walLevel === "logical",
      "wal_level is logical",
      "error",
      `wal_level is ${server.walLevel}, and must be logical`,
      onRds
        ? "Set rds.logical_replication = 1 in the parameter group, then reboot."
        : "ALTER SYSTEM SET wal_level = logical; -- then restart Postgres",
    ),
    finding(
      server.hasSlot,
      "a replication slot is available",
      "error",
      "Every replication slot is in use",
      `ALTER SYSTEM SET max_replication_slots = ${server.slots + 4}; -- then restart Postgres`,
    ),
    finding(
      server.replicates,
      `${role} has replication rights`,
      "error",
      `${role} has no replication rights`,
      onRds ? `GRANT rds_replication TO ${role};` : `ALTER ROLE ${role} REPLICATION;`,
    ),
    publication
      ? finding(
          publication.allOperations,
          `publication ${name} exists`,
          "error",
          `Publication ${name} leaves out some operations`,
          allOperationsSql(name),
        )
      : finding(
          server.mayCreate,
          `publication ${name} can be created`,
          "error",
          `${role} may not create publication ${name}`,
          `GRANT CREATE ON DATABASE ${server.database} TO ${role}; -- or, as a DBA: ${createPublicationSql(name, server.version)}`,
        ),
    finding(
      server.walBounded,
      "the WAL that a slot can hold is bounded",
      "warning",
      "A slot that is not read can hold WAL until the disk is full",
      "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();",
    ),
    finding(
      server.encoding !== "SQL_ASCII",
      `the encoding is ${server.encoding}`,
      "warning",
      "The encoding is SQL_ASCII, so text that is not UTF-8 would stop the stream",
      "Store only UTF-8 in the replicated tables.",
    ),
  ];
}

/** The copy reads each table and partition directly. */
export async function accessFindings(session: Session, tables: TableReading[]): Promise<Finding[]> {
  const oids = tables.flatMap((table) => [table.oid, ...table.leaves.map((leaf) => leaf.oid)]);
  const rows = await session.query<{
    schema: string;
    name: string;
    role: string;
    readable: boolean;
    filtered: boolean;
  }>(
    `SELECT nspname AS schema, relname AS name, quote_ident(current_user) AS role, row_security_active(c.oid) AS filtered,
       has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS readable
     FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY($1)`,
    [oids],
  );
  return rows.flatMap((row): Finding[] => {
    const [schema, table] = [quoteName(row.schema), quoteName(row.name)];
    const grant = `GRANT USAGE ON SCHEMA ${schema} TO ${row.role}; GRANT SELECT ON ${schema}.${table} TO ${row.role};`;
    if (!row.readable) return [{ level: "error", message: `${row.role} may not read ${qualified(row)}`, fix: grant }];
    if (!row.filtered) return [];
    return [
      {
        level: "error",
        message: `Row security hides rows of ${qualified(row)} from ${row.role}`,
        fix: `ALTER ROLE ${row.role} BYPASSRLS;`,
      },
    ];
  });
}
