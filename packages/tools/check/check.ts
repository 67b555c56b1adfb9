import { clickhouseDialect } from "../../clickhouse/ddl/dialect.ts";
import { listTables } from "../../clickhouse/ddl/tables.ts";
import { rowPolicyFindings, targetFindings } from "../../clickhouse/preflight.ts";
import { hasRiskyName, tryLayouts } from "../../clickhouse/trial.ts";
import { toProblem } from "../../common/errors.ts";
import { type Finding, problemFinding, stopsSetup, tableError, tableProblem } from "../../common/finding.ts";
import { refuseOthersSlot } from "../../engine/capture/release.ts";
import type { LeftOut, SourceTable } from "../../engine/catalog/catalog.ts";
import { observeAll } from "../../engine/catalog/observe.ts";
import type { Services } from "../../engine/extensions.ts";
import { ORIGIN } from "../../engine/stream/position.ts";
import type { Layout } from "../../engine/table/layout.ts";
import { foreignTable, Placement, storedName } from "../../engine/table/placement.ts";
import { wantedLayout } from "../../engine/table/wanted-layout.ts";
import { leftOutOf, withRenamed, withTwins } from "../../postgres/catalog/membership.ts";
import { readCatalog } from "../../postgres/catalog/read-catalog.ts";
import { accessFindings } from "../../postgres/checks/access.ts";
import {
  forgottenPublication,
  leftOutFindings,
  ownerFindings,
  unmatchedFinding,
  writeFindings,
} from "../../postgres/checks/publication.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { serverFindings, slotBlockerFindings } from "../../postgres/preflight.ts";
import { readSlot } from "../../postgres/replication/slot.ts";
import { Overrides } from "../../settings/overrides.ts";
import { parseTableName, qualified } from "../../settings/table-names.ts";
import { savedCatalog, savedTables } from "../saved-state.ts";
import { sourceNotes } from "../status/table-status.ts";

export type Preflight = { postgres: Finding[]; clickhouse: Finding[] };

/** A table that can be replicated, and the layout that it would get. */
interface Planned {
  table: SourceTable;
  layout: Layout;
}

function layoutFindings(services: Services, table: SourceTable, planned: Planned[]): Finding[] {
  try {
    planned.push({ table, layout: wantedLayout(table, clickhouseDialect("")) });
    const notes = sourceNotes(table, services).map(
      (note): Finding => ({ level: "warning", message: `${qualified(table)}: ${note}` }),
    );
    if (!table.missingRows) return notes;
    const fix = "Select those tables too, or leave them out on purpose with `!pattern` in `tables`.";
    return [...notes, tableError(`${qualified(table)} would be incomplete: ${table.missingRows}`, { fix })];
  } catch (error) {
    return [tableProblem(toProblem(error))];
  }
}

function countFinding(planned: Planned[], leftOut: LeftOut[]): Finding {
  const out = new Set(leftOut.flatMap(({ table, transient }) => (transient ? [] : [table])));
  const count = planned.filter(({ table }) => !out.has(qualified(table))).length;
  if (count > 0) return { level: "ok", message: `${count} of the selected tables can be replicated` };
  return tableError("There is no table to replicate, so nothing would reach ClickHouse", {
    fix: "Correct `tables`, or mend what keeps the selected tables out.",
  });
}

/** A pipe that has a checkpoint is left to its poller, which a look at the slot would hold up. */
async function slotOwnerFindings(services: Services): Promise<Finding[]> {
  if (!(await services.state.poller.head().catch(() => undefined))) await refuseOthersSlot(services);
  return [];
}

async function tableFindings(services: Services, session: Session, planned: Planned[]): Promise<Finding[]> {
  const { settings } = services;
  const { entries, ...saved } = await savedCatalog(services);
  const read = await readCatalog(session, services, saved.filtered);
  const filtered = withTwins(withRenamed(saved.filtered, read, entries), read);
  const snapshot = { tables: [...read.tables, ...read.unpublished], leftOut: read.leftOut };
  const moment = { revision: ORIGIN, position: ORIGIN, xid: 0, replaced: new Set<number>() };
  const tables = observeAll(entries, snapshot, services, moment).filter(({ absent }) => !absent);
  const selected = new Set([...tables.map(qualified), ...read.leftOut.map((entry) => entry.table)]);
  const unused = new Overrides(settings.overrides).unused([...selected].map(parseTableName));
  const leftOut = leftOutOf(read, settings.name, { filtered });
  const isForgotten = entries.length === 0 && !read.publications.main && (await readSlot(session, settings.name));
  const layouts = tables.flatMap((table) => layoutFindings(services, table, planned));
  const found = await extensionFindings(services, "checkSource", tables);
  return [
    countFinding(planned, leftOut),
    ...read.unmatched.map(unmatchedFinding),
    ...unused.map(
      (name): Finding => ({ level: "warning", message: `\`overrides\` names ${name}, which is not a selected table` }),
    ),
    ...(isForgotten
      ? [forgottenPublication(settings.name), ...leftOutFindings(read.leftOut)]
      : [...(await ownerFindings(session, settings.name, read, filtered)), ...leftOutFindings(leftOut)]),
    ...(await writeFindings(session, settings.name, read)),
    ...(await accessFindings(session, snapshot.tables, settings.tables)),
    ...found,
    ...layouts.filter(({ message }) => !found.some((other) => other.message === message)),
  ];
}

/** What the modes and the features find on one side. */
async function extensionFindings(
  services: Services,
  hook: "checkSource" | "checkTarget",
  tables: SourceTable[],
): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const each of [...services.extensions.modes, ...services.extensions.features])
    findings.push(...((await each[hook]?.(services, tables)) ?? []));
  return findings;
}

async function existingTableFindings(services: Services, planned: Planned[]): Promise<Finding[]> {
  const { existing } = new Placement(
    await savedTables(services),
    await listTables(services.target, services.owner),
    [],
  );
  const foreign = new Set(existing.flatMap(({ name, ours }) => (ours ? [] : [name])));
  const own = existing.flatMap(({ name, ours }) => (ours ? [name] : []));
  return [
    ...planned
      .filter(({ table }) => foreign.has(storedName(table.targetName)))
      .map(({ table }) => tableProblem(foreignTable(storedName(table.targetName)))),
    ...(await rowPolicyFindings(services.target, own)),
  ];
}

/** Any other table's statement is made of parts that walhouse chose itself. */
const needsTrial = ({ table, layout }: Planned): boolean =>
  Boolean(table.rules.partitionBy || table.rules.orderBy) || hasRiskyName(layout);

async function trialFindings({ target }: Services, planned: Planned[]): Promise<Finding[]> {
  const layouts = planned.filter(needsTrial).map(({ layout }) => layout);
  const refusals = await tryLayouts(target, layouts);
  return planned.flatMap(({ table, layout }) => {
    const refusal = refusals.get(layout);
    if (!refusal) return [];
    const expression = layout.partitionBy ? ` with partitionBy "${layout.partitionBy}"` : "";
    const message = `${qualified(table)} cannot be created${expression}. ${refusal}`;
    return expression
      ? [tableProblem({ code: "OVERRIDE_INVALID", message })]
      : [tableError(message, { fix: "Rename the column that ClickHouse names, or change the table's `overrides`." })];
  });
}

/** Checks both databases, and leaves them as they were. If one cannot be reached, the other is still checked. */
export async function preflight(services: Services): Promise<Preflight> {
  const guarded = (check: () => Promise<Finding[]>): Promise<Finding[]> =>
    check().catch((error: unknown) => [problemFinding(toProblem(error))]);
  const planned: Planned[] = [];
  const { name } = services.settings;
  const inSession = (check: (session: Session) => Promise<Finding[]>): Promise<Finding[]> =>
    guarded(async () => services.source.session(check));
  const postgres = await inSession((session) => serverFindings(session, name));
  // The first finding is an error if the server is out of reach or too old.
  if (postgres[0]?.level !== "error") {
    postgres.push(...(await inSession((session) => slotBlockerFindings(session, name))));
    postgres.push(...(await guarded(() => slotOwnerFindings(services))));
    postgres.push(...(await inSession((session) => tableFindings(services, session, planned))));
  }
  const clickhouse = await guarded(async () => {
    const server = await targetFindings(services.target);
    if (server.some(stopsSetup)) return server;
    return [
      ...server,
      ...(await existingTableFindings(services, planned)),
      ...(await extensionFindings(
        services,
        "checkTarget",
        planned.map(({ table }) => table),
      )),
      ...(await trialFindings(services, planned)),
    ];
  });
  return { postgres, clickhouse };
}
