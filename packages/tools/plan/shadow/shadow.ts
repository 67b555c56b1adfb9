// The database in which a migration is rehearsed: that of a temporary local server, or an empty one that the user lends.
import { preparePostgres } from "../../../dev/postgres.ts";
import { clientConfig } from "../../../postgres/connection/config.ts";
import { quoteName } from "../../../postgres/connection/session.ts";
import { Source } from "../../../postgres/connection/source.ts";
import { DATABASE_ID } from "../../../postgres/replication/row-filter.ts";

export const SHADOW_VARIABLE = "WALHOUSE_SHADOW_URL";

/** What a shadow must have in common with the source. */
export interface SourceFacts {
  major: number;
  /** As in `DATABASE_ID`. */
  id: string;
  database: string;
  roles: string[];
  /** The settings that bear on what a migration's statements mean. */
  searchPath: string;
  timeZone: string;
  availableExtensions: string[];
}

export const SOURCE_FACTS = `
  SELECT current_setting('server_version_num')::int / 10000 AS major, (${DATABASE_ID}) AS id, current_database() AS database,
    ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_' AND rolname <> 'postgres') AS roles,
    (SELECT reset_val FROM pg_settings WHERE name = 'search_path') AS "searchPath",
    (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone') AS "timeZone",
    ARRAY(SELECT name::text FROM pg_available_extensions) AS "availableExtensions"`;

export interface Shadow {
  url: string;
  database: Source;
  /** Whether its server is someone else's too, and may even be the source's. */
  shared: boolean;
}

export interface Site {
  dir: string;
  bin: string;
  facts: SourceFacts;
  cleanUp: AsyncDisposableStack;
}

const THROWAWAY = { fsync: "off", autovacuum: "off", max_connections: 20, max_locks_per_transaction: 4096 };

export async function startShadow({ dir, bin, facts, cleanUp }: Site): Promise<Shadow> {
  const server = await preparePostgres({ dir, onCrash: () => {} }, facts.database, { bin, settings: THROWAWAY });
  cleanUp.defer(() => server.stop("immediate"));
  await server.start();
  const database = cleanUp.adopt(new Source(server.url), (source) => source.close());
  // Migrations and policies name them.
  await database.query(facts.roles.map((role) => `CREATE ROLE ${quoteName(role)};`).join(""));
  return { url: server.url, database, shared: false };
}

export const APPLICATION = "walhouse plan";

export const shadowConfig = (url: string): ReturnType<typeof clientConfig> => ({
  ...clientConfig(url, undefined, SHADOW_VARIABLE),
  application_name: APPLICATION,
});
