import { parseSettings } from "../../core/settings/settings.ts";
import type { Survey, SurveyedTable } from "../../core/settings/suggest.ts";
import { readServer } from "../checks/server-facts.ts";
import type { Session } from "../connection/session.ts";
import { slotName } from "../replication/slot.ts";
import { tableBytes } from "../scan/tables.ts";
import { readCatalog } from "./read-catalog.ts";

const NAMES = `SELECT current_database() AS database,
  ARRAY(SELECT substr(slot_name, length($1) + 1) FROM pg_replication_slots WHERE starts_with(slot_name, $1)) AS "takenNames"`;

/** Looks at every table that could be replicated. `snapshotBytes` is the limit for one with no key. */
export async function surveyDatabase(session: Session, snapshotBytes: number): Promise<Survey> {
  const everything = parseSettings({ tables: ["*.*"], keyless: "replicate" });
  const read = await readCatalog(session, everything);
  const tables: SurveyedTable[] = [];
  for (const { oid, schema, name, columns, keyless } of [...read.tables, ...read.unpublished]) {
    const tooLarge = keyless !== undefined && (await tableBytes(session, oid)) > snapshotBytes;
    tables.push({ schema, name, columns: columns.map((column) => column.name), tooLarge });
  }
  const { provider } = await readServer(session, everything.name);
  const names = await session.one<Pick<Survey, "database" | "takenNames">>(NAMES, [slotName("")]);
  return { ...names, supabase: provider === "Supabase", tables };
}
