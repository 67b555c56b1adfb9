// The settings that `walhouse init` proposes for a database.

import { someNames } from "../../common/finding.ts";
import { metadataNames } from "../../engine/table/layout.ts";
import { NEEDED_NAMES } from "../../features/unions/columns.ts";
import { namingOf } from "../../features/unions/names.ts";
import { sensitivityOf } from "../../features/withholding/sensitive-names.ts";
import type { Settings, SettingsInput } from "../../settings/schema.ts";
import { matchesName, qualified, type TableName } from "../../settings/table-names.ts";
import { findTenants, type Tenants } from "./tenants.ts";

export interface SurveyedTable extends TableName {
  columns: { name: string; type?: string; isKey?: boolean }[];
}

export interface Survey {
  database: string;
  /** The names that pipes on this server have taken. */
  takenNames: string[];
  /** Whether the server is Supabase's, whose own schemas have ordinary names. */
  supabase: boolean;
  tables: SurveyedTable[];
}

type Overrides = Settings["overrides"];

export interface Suggestion {
  settings: SettingsInput;
  /** What was decided, and what is left for a person to decide. */
  notes: string[];
  /** `overrides` with `exclude` and `hash` for the columns whose names suggest it. It is empty if none does. */
  proposedOverrides: Overrides;
}

const TOOL_SCHEMA =
  /^(_?timescaledb_.*|neon_auth|neon|drizzle|graphile_migrate|hdb_catalog|atlas_schema_revisions|sqitch)$/;
const SUPABASE_SCHEMA = /^(auth|storage|_?realtime|vault|pgsodium.*|extensions|graphql.*|supabase_.*|net|pgbouncer)$/;

/** Where migration tools keep their books. */
const TOOL_TABLE =
  /^(_prisma_migrations|flyway_schema_history|schema_migrations|ar_internal_metadata|django_migrations|knex_migrations(_lock)?|alembic_version|goose_db_version|databasechangelog(lock)?|__EFMigrationsHistory|SequelizeMeta|_sqlx_migrations)$/;

const spelled = (part: string): string => (/^[^."!\s][^."]*$/.test(part) ? part : `"${part.replaceAll('"', '""')}"`);
const entryFor = ({ schema, name }: TableName): string => `${spelled(schema)}.${spelled(name)}`;
const schemaEntry = (schema: string): string => entryFor({ schema, name: "*" });
const distinct = (texts: string[]): string[] => [...new Set(texts)];

function freeName({ database, takenNames }: Survey): string {
  const stem = database
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "_")
    .replace(/^(?![a-z])/, "db_")
    .slice(0, 36);
  const names = ["walhouse", stem, ...takenNames.map((_, place) => `${stem}_${place + 2}`)];
  return names.find((name) => !takenNames.includes(name)) as string;
}

/**
 * One entry gives each of the tenants' tables a union, and later ones too. But an entry takes in all that it matches. So
 * if it would match a table that does not belong, each table that can have a union gets an entry.
 */
function withUnions(overrides: Overrides, { pattern, schemas }: Tenants, selected: SurveyedTable[]): Overrides {
  const tenants = new Set(schemas);
  const matched = selected.filter(({ schema }) => matchesName(pattern, schema));
  const own = new Set(matched.flatMap(({ schema, name }) => (tenants.has(schema) ? name : [])));
  const misfits = matched.filter(
    ({ schema, columns }) => !tenants.has(schema) || columns.some(({ name }) => NEEDED_NAMES.includes(name)),
  );
  const names = misfits.length === 0 ? ["*"] : [...own.difference(new Set(misfits.map(({ name }) => name)))].sort();
  const taken = new Set(namingOf({ overrides }, selected).unions);
  const choices = ["{table}", "all_{table}", `all_${pattern.replace(/[*{}]/g, "")}{table}`].map((union) =>
    Object.fromEntries(names.map((name) => [entryFor({ schema: pattern, name }), { union }])),
  );
  const free = choices.find((added) => {
    const { unions, clashes } = namingOf({ overrides: added }, selected);
    return clashes.length === 0 && !unions.some((union) => taken.has(union));
  });
  return { ...overrides, ...free };
}

function tenantsNote({ pattern, schemas }: Tenants, overrides: Overrides, selected: SurveyedTable[]): string {
  const tenants = new Set(schemas);
  const own = selected.filter(({ schema }) => tenants.has(schema));
  const { unions } = namingOf({ overrides }, own);
  const lacking = distinct(own.map(({ name }) => name)).length - unions.length;
  return [
    `The schemas ${someNames(schemas)} have the same shape, so ${schemaEntry(pattern)} selects them and those to come.`,
    ...(unions.length > 0 ? [`A \`union\` reads each table across them: ${someNames(unions)}.`] : []),
    ...(lacking > 0 ? [`${lacking} of their tables get no union, for a clash of names.`] : []),
  ].join(" ");
}

/** `asSelected` gives a tenant's table under the tenants' pattern. */
function withholdingFor(
  selected: SurveyedTable[],
  asSelected: (table: TableName) => TableName,
  overrides: Overrides,
): Omit<Suggestion, "settings"> {
  const found = selected.flatMap((table) =>
    table.columns.flatMap((column) => {
      const sensitivity = sensitivityOf(table.name, column);
      return sensitivity ? { ...sensitivity, ...column, table: asSelected(table) } : [];
    }),
  );
  const nameOf = ({ table, name }: (typeof found)[number]): string => `${qualified(table)}.${name}`;
  const keys = new Set(found.filter(({ isKey }) => isKey).map(nameOf));
  const free = found.filter((column) => !keys.has(nameOf(column)));
  const proposed = { ...overrides };
  for (const { table, name, advice } of free) {
    const entry = proposed[entryFor(table)];
    proposed[entryFor(table)] = { ...entry, [advice]: distinct([...(entry?.[advice] ?? []), name]) };
  }
  const note = (text: string, names: string[]): string[] =>
    names.length > 0 ? [`${text}: ${distinct(names).join(", ")}.`] : [];
  const ofKind = (wanted: string): string[] => free.filter(({ kind }) => kind === wanted).map(nameOf);
  return {
    proposedOverrides: free.length > 0 ? proposed : {},
    notes: [
      ...note("These may hold secrets, and are replicated unless `overrides` excludes them", ofKind("secret")),
      ...note(
        "These may hold personal data, and are replicated in the clear unless `overrides` excludes or hashes them",
        ofKind("personal"),
      ),
      ...note("These may be sensitive, but are in a key, so only leaving their tables out withholds them", [...keys]),
    ],
  };
}

export function suggestSettings(survey: Survey): Suggestion {
  const isForeign = ({ schema }: TableName): boolean =>
    TOOL_SCHEMA.test(schema) || (survey.supabase && SUPABASE_SCHEMA.test(schema));
  const isSkipped = ({ name }: SurveyedTable): boolean => TOOL_TABLE.test(name);
  const own = survey.tables.filter((table) => !isForeign(table));
  const selected = own.filter((table) => !isSkipped(table));
  const tenants = findTenants(selected);
  const patterns = new Map(tenants.flatMap(({ pattern, schemas }) => schemas.map((schema) => [schema, pattern])));
  const asSelected = ({ schema, name }: TableName): TableName => ({ schema: patterns.get(schema) ?? schema, name });
  const schemas = distinct(selected.length > 0 ? selected.map((table) => asSelected(table).schema) : ["public"]).sort();
  const isMatched = (schema: string): boolean => schemas.some((pattern) => matchesName(pattern, schema));

  const foreign = distinct(survey.tables.filter(isForeign).map(({ schema }) => schema));
  const skipped = own.filter(isSkipped);
  const exceptions = distinct([
    ...foreign.filter(isMatched).map(schemaEntry),
    ...skipped.flatMap((table) => (isMatched(table.schema) ? entryFor(asSelected(table)) : [])),
  ]);
  const overrides = tenants.reduce((all: Overrides, each) => withUnions(all, each, selected), {});
  const columns = new Set(selected.flatMap((table) => table.columns.map((column) => column.name)));
  const clash = Object.values(metadataNames("")).find((name) => columns.has(name));
  const name = freeName(survey);
  const { notes, proposedOverrides } = withholdingFor(selected, asSelected, overrides);
  return {
    settings: {
      name,
      tables: [...schemas.map(schemaEntry), ...exceptions.map((entry) => `!${entry}`)],
      keyless: "replicate",
      ...(clash && { metadataPrefix: "_walhouse" }),
      ...(Object.keys(overrides).length > 0 && { overrides }),
    },
    notes: [
      ...(name === "walhouse" ? [] : [`The pipe is named ${name}, since the server has a pipe named walhouse.`]),
      ...(foreign.length > 0 ? [`Left out, as a provider's or a tool's: the schemas ${foreign.join(", ")}.`] : []),
      ...(clash ? [`A table has a column ${clash}, so the metadata columns get a prefix.`] : []),
      ...tenants.map((each) => tenantsNote(each, overrides, selected)),
      ...notes,
    ],
    proposedOverrides,
  };
}
