// `walhouse init`: surveys a database, and checks it against the settings that suggest.ts proposes.

import type { Services } from "../../engine/extensions.ts";
import { readCatalog } from "../../postgres/catalog/read-catalog.ts";
import { readServer } from "../../postgres/checks/server.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { slotName } from "../../postgres/replication/slot.ts";
import { parseSettings, type Settings } from "../../settings/schema.ts";
import { preflight } from "../check/check.ts";
import { checkReport, fixScript } from "../check/report.ts";
import { type Suggestion, type Survey, type SurveyedTable, suggestSettings } from "./suggest.ts";

const NAMES = `SELECT current_database() AS database,
  ARRAY(SELECT substr(slot_name, length($1) + 1) FROM pg_replication_slots WHERE starts_with(slot_name, $1)) AS "takenNames"`;

/** Looks at every table that could be replicated. */
async function surveyDatabase(session: Session, { extensions }: Services): Promise<Survey> {
  const everything = parseSettings({ tables: ["*.*"], keyless: "replicate" });
  const read = await readCatalog(session, { settings: everything, extensions });
  const tables: SurveyedTable[] = [];
  for (const { schema, name, columns, key } of [...read.tables, ...read.unpublished]) {
    const surveyed = columns.map((column) => ({
      name: column.name,
      type: column.typeName,
      isKey: key.includes(column.attnum),
    }));
    tables.push({ schema, name, columns: surveyed });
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
