// The settings that `walhouse init` proposes for a database.

import { hasKey } from "../engine/catalog/catalog.ts";
import type { Services } from "../engine/extensions.ts";
import { metadataNames } from "../engine/table/layout.ts";
import { readCatalog } from "../postgres/catalog/read-catalog.ts";
import { readServer } from "../postgres/checks/server.ts";
import type { Session } from "../postgres/connection/session.ts";
import { slotName } from "../postgres/replication/slot.ts";
import { tableBytes } from "../postgres/scan/tables.ts";
import { parseSettings, type Settings, type SettingsInput } from "../settings/schema.ts";
import { qualified, type TableName } from "../settings/table-names.ts";
import { preflight } from "./check/check.ts";
import { checkReport, fixScript } from "./check/report.ts";

export interface SurveyedTable extends TableName {
  columns: string[];
  /** Set if it has no key, and is larger than one snapshot can cover. */
  tooLarge: boolean;
}

export interface Survey {
  database: string;
  /** The names that pipes on this server have taken. */
  takenNames: string[];
  /** Whether the server is Supabase's, whose own schemas have ordinary names. */
  supabase: boolean;
  tables: SurveyedTable[];
}

export interface Suggestion {
  settings: SettingsInput;
  /** What was decided, and what is left for a person to decide. */
  notes: string[];
}

const TOOL_SCHEMA =
  /^(_?timescaledb_.*|neon_auth|neon|drizzle|graphile_migrate|hdb_catalog|atlas_schema_revisions|sqitch)$/;
const SUPABASE_SCHEMA = /^(auth|storage|_?realtime|vault|pgsodium.*|extensions|graphql.*|supabase_.*|net|pgbouncer)$/;

/** Where migration tools keep their books. */
const TOOL_TABLE =
  /^(_prisma_migrations|flyway_schema_history|schema_migrations|ar_internal_metadata|django_migrations|knex_migrations(_lock)?|alembic_version|goose_db_version|databasechangelog(lock)?|__EFMigrationsHistory|SequelizeMeta|_sqlx_migrations)$/;

const SECRET_COLUMN = /password|passwd|secret|token|api_?key|private_?key|\bssn\b|card_?number/i;

const spelled = (part: string): string => (/^[^."!\s][^."]*$/.test(part) ? part : `"${part.replaceAll('"', '""')}"`);
const entryFor = ({ schema, name }: TableName): string => `${spelled(schema)}.${spelled(name)}`;

function freeName({ database, takenNames }: Survey): string {
  const stem = database
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "_")
    .replace(/^(?![a-z])/, "db_")
    .slice(0, 36);
  const names = ["walhouse", stem, ...takenNames.map((_, place) => `${stem}_${place + 2}`)];
  return names.find((name) => !takenNames.includes(name)) as string;
}

export function suggestSettings(survey: Survey): Suggestion {
  const isForeign = ({ schema }: TableName): boolean =>
    TOOL_SCHEMA.test(schema) || (survey.supabase && SUPABASE_SCHEMA.test(schema));
  const own = survey.tables.filter((table) => !isForeign(table));
  const skipped = own.filter(({ name, tooLarge }) => tooLarge || TOOL_TABLE.test(name));
  const selected = own.filter((table) => !skipped.includes(table));
  const schemas = [...new Set(selected.length > 0 ? selected.map(({ schema }) => schema) : ["public"])].sort();
  const columns = new Set(selected.flatMap((table) => table.columns));
  const clash = Object.values(metadataNames("")).find((name) => columns.has(name));
  const secrets = selected.flatMap((table) =>
    table.columns.filter((name) => SECRET_COLUMN.test(name)).map((name) => `${qualified(table)}.${name}`),
  );
  const foreign = [...new Set(survey.tables.filter(isForeign).map(({ schema }) => schema))];
  const name = freeName(survey);
  const exceptions = skipped.filter(({ schema }) => schemas.includes(schema)).map((table) => `!${entryFor(table)}`);
  return {
    settings: {
      name,
      tables: [...schemas.map((schema) => entryFor({ schema, name: "*" })), ...exceptions],
      keyless: "replicate",
      ...(clash && { metadataPrefix: "_walhouse" }),
    },
    notes: [
      ...(name === "walhouse" ? [] : [`The pipe is named ${name}, since the server has a pipe named walhouse.`]),
      ...(foreign.length > 0 ? [`Left out, as a provider's or a tool's: the schemas ${foreign.join(", ")}.`] : []),
      ...skipped.flatMap((table) =>
        table.tooLarge ? [`Left out: ${qualified(table)}, which is too large to replicate with no key.`] : [],
      ),
      ...(clash ? [`A table has a column ${clash}, so the metadata columns get a prefix.`] : []),
      ...(secrets.length > 0
        ? [`These may hold secrets, and are replicated unless \`overrides\` excludes them: ${secrets.join(", ")}.`]
        : []),
    ],
  };
}

const NAMES = `SELECT current_database() AS database,
  ARRAY(SELECT substr(slot_name, length($1) + 1) FROM pg_replication_slots WHERE starts_with(slot_name, $1)) AS "takenNames"`;

/** Looks at every table that could be replicated. */
async function surveyDatabase(session: Session, { extensions, tuning }: Services): Promise<Survey> {
  const everything = parseSettings({ tables: ["*.*"], keyless: "replicate" });
  const read = await readCatalog(session, { settings: everything, extensions });
  const tables: SurveyedTable[] = [];
  for (const { oid, schema, name, columns, key } of [...read.tables, ...read.unpublished]) {
    const tooLarge = !hasKey({ key }) && (await tableBytes(session, oid)) > tuning.snapshotBytes;
    tables.push({ schema, name, columns: columns.map((column) => column.name), tooLarge });
  }
  const { provider } = await readServer(session, everything.name);
  const names = await session.one<Pick<Survey, "database" | "takenNames">>(NAMES, [slotName("")]);
  return { ...names, supabase: provider === "Supabase", tables };
}

export interface InitReport extends Suggestion {
  /** All that a DBA must run for those settings, as a script for psql. */
  script: string;
}

/** It goes by the database alone, whatever the pipe's settings select, and changes nothing. */
export async function init(
  services: Services,
  pipeWith: (settings: Settings) => Services & { close(): Promise<void> },
): Promise<InitReport> {
  const survey = await services.source.session((session) => surveyDatabase(session, services));
  const suggestion = suggestSettings(survey);
  const settings = { ...parseSettings(suggestion.settings), tls: services.settings.tls };
  const proposed = pipeWith(settings);
  const report = checkReport(await preflight(proposed).finally(() => proposed.close()));
  return { ...suggestion, script: fixScript(report) };
}
