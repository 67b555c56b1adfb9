import { parseSettings } from "../../core/settings/settings.ts";
import { type Suggestion, suggestSettings } from "../../core/settings/suggest.ts";
import { surveyDatabase } from "../../postgres/catalog/survey.ts";
import { embeddedStores } from "../../stores/embedded/embedded-stores.ts";
import type { Runtime } from "../runtime.ts";
import { checkReport, fixScript } from "./check-report.ts";
import { preflight } from "./preflight.ts";

export interface InitReport extends Suggestion {
  /** All that a DBA must run for those settings, as a script for psql. */
  script: string;
}

/** It goes by the database alone, whatever the pipe's settings select, and changes nothing. */
export async function init(runtime: Runtime): Promise<InitReport> {
  const survey = await runtime.source.session((session) => surveyDatabase(session, runtime.tuning.snapshotBytes));
  const suggestion = suggestSettings(survey);
  const settings = { ...parseSettings(suggestion.settings), tls: runtime.settings.tls };
  const proposed = runtime.another({ settings, openStores: embeddedStores });
  const report = checkReport(await preflight(proposed).finally(() => proposed.close()));
  return { ...suggestion, script: fixScript(report) };
}
