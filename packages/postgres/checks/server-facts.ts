import type { Session } from "../connection/session.ts";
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
