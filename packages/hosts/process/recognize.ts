// Asks the databases what the state alone cannot tell: whether they are the pipe's own, and what it was set up with.

import { tablesWhere } from "../../clickhouse/ddl/tables.ts";
import type { Target } from "../../clickhouse/target.ts";
import type { SourceTable } from "../../engine/catalog/catalog.ts";
import type { Services } from "../../engine/extensions.ts";
import type { PollerCheckpoint } from "../../engine/stream/checkpoints.ts";
import { readCatalog } from "../../postgres/catalog/read-catalog.ts";
import { DATABASE_ID } from "../../postgres/replication/row-filter.ts";
import { slotName } from "../../postgres/replication/slot.ts";
import { parseSettings } from "../../settings/schema.ts";
import { defaultTarget, qualified } from "../../settings/table-names.ts";
import { allEntries } from "../../state/document.ts";
import { savedTables } from "../../tools/saved-state.ts";

const PIPES = `SELECT substr(slot_name, length($1) + 1) AS name FROM pg_replication_slots
  WHERE starts_with(slot_name, $1) AND database = current_database() ORDER BY 1`;

/** The names of the pipes that have a slot in the database. */
export const pipesInSource = async ({ source }: Pick<Services, "source">): Promise<string[]> =>
  (await source.query<{ name: string }>(PIPES, [slotName("")])).map(({ name }) => name);

/**
 * A restored copy has the ids of its original, but not its slot. So one that is known to be `elsewhere` must have the
 * slot too. With no id stored, the slot is all there is to go by.
 */
export async function isOwnPostgres(
  services: Pick<Services, "source" | "settings">,
  checkpoint: PollerCheckpoint | undefined,
  elsewhere: boolean,
): Promise<boolean> {
  const own = checkpoint?.identity?.database;
  const [found] = await services.source.query<{ id: string }>(`SELECT (${DATABASE_ID}) AS id`);
  if (own !== undefined && own !== found?.id) return false;
  return (own !== undefined && !elsewhere) || (await pipesInSource(services)).includes(services.settings.name);
}

const DATABASE_UUID = "SELECT toString(uuid) AS id FROM system.databases WHERE name = currentDatabase()";

export const clickhouseIdOf = async (target: Target): Promise<string | undefined> =>
  (await target.query<{ id: string }>(DATABASE_UUID))[0]?.id;

/** With no id stored, it is the one that has the pipe's tables. Until there are some, any will do, except on a stage. */
export async function isOwnClickhouse(
  services: Pick<Services, "target" | "state">,
  id: string | undefined,
  onStage: boolean,
): Promise<boolean> {
  if (id !== undefined) return id === (await clickhouseIdOf(services.target));
  const own = new Set((await savedTables(services)).flatMap(({ target }) => target?.uuid ?? []));
  if (own.size === 0) return !onStage;
  return (await tablesWhere(services.target)).some(({ uuid }) => own.has(uuid));
}

const hasOverrides = ({ rules, columns, targetName, ...name }: SourceTable): boolean =>
  targetName !== defaultTarget(name) ||
  [rules.include, rules.orderBy, rules.partitionBy].some(Boolean) ||
  rules.exclude.length > 0 ||
  rules.droppedPartitions === "delete" ||
  columns.some(({ typeOverride, excluded, unpublished }) => typeOverride ?? (excluded && !unpublished));

/**
 * For a pipe whose settings are not stored: what shows that they are not the defaults, if anything does. A table that
 * `tables` leaves out has left no trace, and so cannot be told from one that was created since the last poll.
 */
export async function signOfSettings(services: Services): Promise<string | undefined> {
  const { name } = services.settings;
  if (name !== parseSettings({}).name) return `its name is ${name}`;
  const { entries, overview } = await services.state.poller.read(allEntries);
  const replicated = [...entries.values()].filter(({ absent }) => !absent);
  if (replicated.some(({ metadataPrefix }) => metadataPrefix)) return "it has a metadataPrefix";
  const overridden = replicated.find(hasOverrides);
  if (overridden) return `it has overrides for ${qualified(overridden)}`;

  const now = await services.source.session((session) => readCatalog(session, services, overview?.filtered));
  const deselected = replicated.find(({ oid }) => now.untracked?.has(oid));
  if (deselected) return `it replicates ${qualified(deselected)}`;
  const seen = new Set([...replicated.map(qualified), ...(overview?.leftOut ?? []).map(({ table }) => table)]);
  const isUnseen = (table: (typeof now.tables)[number]): boolean =>
    entries.get(table.oid)?.absent !== undefined || !(entries.has(table.oid) || seen.has(qualified(table)));
  const unseen = [...now.tables, ...now.unpublished].find(isUnseen);
  return unseen && `it does not replicate ${qualified(unseen)}`;
}
