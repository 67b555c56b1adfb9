// What `check` reads of the server and the role, and the fix for each lack, which depends on the provider.

import { type Finding, type Fix, finding, sqlFix } from "../../common/finding.ts";
import type { Session } from "../connection/session.ts";
import { createPublicationSql, isSound, operationsSql, type Publication } from "../replication/publication.ts";
import { slotName } from "../replication/slot.ts";

/** Managed services, by a role that each creates. */
const PROVIDER_ROLES = {
  rds_replication: "RDS",
  neon_superuser: "Neon",
  supabase_admin: "Supabase",
  cloudsqlsuperuser: "Cloud SQL",
  azure_pg_admin: "Azure",
} as const;

/** Aurora counts as RDS. */
export type Provider = (typeof PROVIDER_ROLES)[keyof typeof PROVIDER_ROLES];

export interface ServerFacts {
  version: number;
  versionText: string;
  /** Quoted for SQL, as is `database`. */
  role: string;
  database: string;
  provider?: Provider;
  standby: boolean;
  readOnly: boolean;
  walLevel: string;
  slots: number;
  hasSlot: boolean;
  replicates: boolean;
  mayCreate: boolean;
  walBounded: boolean;
  /** In kB, or -1 for none. */
  tempFileLimit: number;
  encoding: string;
}

const SERVER = `
  SELECT current_setting('server_version_num')::int AS version, split_part(current_setting('server_version'), ' ', 1) AS "versionText",
    quote_ident(current_user) AS role, quote_ident(current_database()) AS database, pg_is_in_recovery() AS standby,
    current_setting('transaction_read_only')::bool AS "readOnly",
    current_setting('wal_level') AS "walLevel", current_setting('max_replication_slots')::int AS slots,
    (SELECT count(*) < current_setting('max_replication_slots')::int OR count(*) FILTER (WHERE slot_name = $1) > 0
      FROM pg_replication_slots) AS "hasSlot",
    rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'MEMBER'), false) AS replicates,
    (SELECT min(rolname::text) FROM pg_roles WHERE rolname = ANY($2)) AS "providerRole",
    has_database_privilege(current_database(), 'CREATE') AS "mayCreate",
    coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1' AS "walBounded",
    (SELECT reset_val::int FROM pg_settings WHERE name = 'temp_file_limit') AS "tempFileLimit",
    current_setting('server_encoding') AS encoding
  FROM pg_roles WHERE rolname = current_user`;

export async function readServer(session: Session, pipe: string): Promise<ServerFacts> {
  type Row = ServerFacts & { providerRole: keyof typeof PROVIDER_ROLES | null };
  const { providerRole, ...server } = await session.one<Row>(SERVER, [slotName(pipe), Object.keys(PROVIDER_ROLES)]);
  return { ...server, provider: providerRole ? PROVIDER_ROLES[providerRole] : undefined };
}

/**
 * Earlier minor releases can run out of memory while decoding (mended in August 2025). From 15 on, they can also read
 * freed memory after a decoding error (mended in November 2025).
 */
const OLDEST_SOUND_MINOR: Record<number, number> = { 14: 19, 15: 15, 16: 11, 17: 7, 18: 1 };

/** Each major release has changed what a publication can mean, so one that is not in the table is not trusted blindly. */
const NEWEST_TESTED = Math.max(...Object.keys(OLDEST_SOUND_MINOR).map(Number));

export function versionFinding({ version, versionText }: ServerFacts): Finding {
  const major = Math.floor(version / 10_000);
  const name = `PostgreSQL ${versionText}`;
  if (major < 14) return { level: "error", message: `${name} is too old`, fix: "Upgrade to 14 or newer." };
  if (major > NEWEST_TESTED)
    return {
      level: "warning",
      message: `${name} is newer than ${NEWEST_TESTED}, the newest that this release of walhouse was tested on`,
      fix: "Update walhouse if there is a newer release, and run `walhouse verify` after the first copy.",
    };
  const minor = OLDEST_SOUND_MINOR[major] ?? 0;
  return finding(version % 10_000 >= minor, name, "warning", `${name} has known faults in logical decoding`, {
    fix: `Update to ${major}.${minor} or newer.`,
  });
}

const RESTART = "then restart Postgres";

const LOGICAL_SWITCH: Partial<Record<Provider, string>> = {
  RDS: "Set rds.logical_replication = 1 in the parameter group, then reboot.",
  Neon: "Enable logical replication in the project's settings.",
  "Cloud SQL": "Set the flag cloudsql.logical_decoding to on, which restarts the instance.",
};

/** A managed server refuses ALTER SYSTEM, and gives nobody a superuser's right to set the others. */
function settingFix({ provider }: ServerFacts, change: string, selfHosted: Fix): Fix {
  if (!provider) return selfHosted;
  const place = provider === "RDS" ? "the parameter group" : `the server's settings at ${provider}, if they offer it`;
  return { fix: `Set ${change} in ${place}.` };
}

function walLevelFix(server: ServerFacts): Fix {
  const fix = server.provider && LOGICAL_SWITCH[server.provider];
  if (fix) return { fix };
  return settingFix(server, "wal_level to logical", sqlFix("ALTER SYSTEM SET wal_level = logical;", RESTART));
}

/** Where nobody is a superuser, each provider has a way of its own to give the right. */
function replicationFix({ provider, role }: ServerFacts): Fix {
  if (provider === "Neon")
    return { fix: "Use a role that was made in Neon's console, CLI or API. Those have the right from the start." };
  return sqlFix(provider === "RDS" ? `GRANT rds_replication TO ${role};` : `ALTER ROLE ${role} REPLICATION;`);
}

/** Reading the slot works without it. Creating or changing the publication does not. */
function readOnlyFindings({ readOnly, standby, role, database }: ServerFacts, publication?: Publication): Finding[] {
  if (!readOnly || standby) return [];
  const fix = `ALTER ROLE ${role} IN DATABASE ${database} SET default_transaction_read_only = off;`;
  const loss = publication ? "no table can be added to the publication" : "the publication cannot be created";
  return [
    {
      level: publication ? "warning" : "error",
      message: `Database ${database} is read-only for ${role}, so ${loss}`,
      // The session that runs the fix is likely to be read-only too.
      ...sqlFix(`SET default_transaction_read_only = off; ${fix}`),
    },
  ];
}

function publicationFinding(server: ServerFacts, name: string, publication?: Publication): Finding {
  const { role, database, mayCreate, version } = server;
  if (publication) {
    const message = `Publication ${name} leaves out some operations`;
    const fix = sqlFix(operationsSql(name, "main"));
    return finding(isSound(publication, "main"), `publication ${name} exists`, "error", message, fix);
  }
  return finding(
    mayCreate,
    `publication ${name} can be created`,
    "error",
    `${role} may not create publication ${name}`,
    sqlFix(
      `GRANT CREATE ON DATABASE ${database} TO ${role};`,
      `or, as a DBA: ${createPublicationSql(name, "main", version)}`,
    ),
  );
}

/** What there must be before there can be a slot. */
export function requirementFindings(server: ServerFacts, name: string, publication?: Publication): Finding[] {
  const { role, walLevel } = server;
  const slots = server.slots + 4;
  return [
    finding(!server.standby, "it is a primary", "error", "This server is a standby", {
      fix: "Use the primary's address.",
    }),
    ...readOnlyFindings(server, publication),
    finding(
      walLevel === "logical",
      "wal_level is logical",
      "error",
      `wal_level is ${walLevel}, and must be logical`,
      walLevelFix(server),
    ),
    finding(
      server.hasSlot,
      "a replication slot is available",
      "error",
      "Every replication slot is in use",
      settingFix(
        server,
        `max_replication_slots to ${slots}`,
        sqlFix(`ALTER SYSTEM SET max_replication_slots = ${slots};`, RESTART),
      ),
    ),
    finding(
      server.replicates,
      `${role} has replication rights`,
      "error",
      `${role} has no replication rights`,
      replicationFix(server),
    ),
    publicationFinding(server, name, publication),
  ];
}

/** Settings under which a pipe works until the day that it does not. */
export function riskFindings(server: ServerFacts): Finding[] {
  const { role, database, encoding, tempFileLimit } = server;
  return [
    finding(
      server.walBounded,
      "the WAL that a slot can hold is bounded",
      "warning",
      "A slot that is not read can hold WAL until the disk is full",
      settingFix(
        server,
        "max_slot_wal_keep_size to 50 GB",
        sqlFix("ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();"),
      ),
    ),
    finding(
      tempFileLimit < 0,
      "temporary files have no limit",
      "warning",
      `temp_file_limit is ${tempFileLimit} kB. Postgres holds a decoded transaction in a temporary file, so a larger one can stop the stream`,
      settingFix(
        server,
        "temp_file_limit above the size of your largest transaction",
        sqlFix(`ALTER ROLE ${role} IN DATABASE ${database} SET temp_file_limit = -1;`),
      ),
    ),
    finding(
      encoding !== "SQL_ASCII",
      `the encoding is ${encoding}`,
      "warning",
      "The encoding is SQL_ASCII, so text that is not UTF-8 would pause its table",
      { fix: "Store only UTF-8 in the replicated tables." },
    ),
  ];
}
