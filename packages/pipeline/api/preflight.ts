import { clickhouseDialect } from "../../clickhouse/ddl/dialect.ts";
import { listTables } from "../../clickhouse/ddl/tables.ts";
import { targetFindings } from "../../clickhouse/preflight.ts";
import type { SourceTable } from "../../core/catalog/catalog.ts";
import { observe } from "../../core/catalog/observe.ts";
import { type Problem, remedyOf, toProblem } from "../../core/errors.ts";
import type { Finding } from "../../core/finding.ts";
import { Overrides } from "../../core/settings/overrides.ts";
import { isPattern, parseTableName, qualified } from "../../core/settings/table-names.ts";
import { ORIGIN } from "../../core/stream/position.ts";
import { wantedLayout } from "../../core/table/wanted-layout.ts";
import { readCatalog } from "../../postgres/catalog/read-catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { accessFindings, serverFindings } from "../../postgres/preflight.ts";
import { leftOutOf } from "../poll/maintain-publication.ts";
import type { Runtime } from "../runtime.ts";
import { tableNotes } from "./table-status.ts";

export type Preflight = { postgres: Finding[]; clickhouse: Finding[] };

const asFinding = ({ code, message }: Problem, level: Finding["level"] = "error"): Finding => ({
  level,
  message,
  fix: `${remedyOf(code)} [${code}]`,
});

function layoutFindings(table: SourceTable): Finding[] {
  try {
    wantedLayout(table, clickhouseDialect(""));
    return tableNotes(table).map((note) => ({ level: "warning", message: `${qualified(table)}: ${note}` }));
  } catch (error) {
    return [asFinding(toProblem(error))];
  }
}

async function tableFindings({ settings }: Runtime, session: Session, tables: SourceTable[]): Promise<Finding[]> {
  const read = await readCatalog(session, settings);
  const reading = { tables: [...read.tables, ...read.unpublished], leftOut: read.leftOut };
  tables.push(...observe([], reading, settings, { revision: ORIGIN, position: ORIGIN, xid: 0, replaced: new Set() }));
  const selected = new Set([...tables.map(qualified), ...read.leftOut.map((entry) => entry.table)]);
  const unused = new Overrides(settings.overrides).unused([...selected].map(parseTableName));
  return [
    { level: "ok", message: `${tables.length} of the selected tables can be replicated` },
    ...read.unmatched.map((entry) =>
      asFinding(
        { code: "TABLE_MISSING", message: `"${entry}" in \`tables\` matches no table (names are case-sensitive)` },
        isPattern(entry) ? "warning" : "error",
      ),
    ),
    ...unused.map(
      (name): Finding => ({ level: "warning", message: `\`overrides\` names ${name}, which is not a selected table` }),
    ),
    ...leftOutOf(read, settings.name).flatMap(({ table, reason, fix, transient }): Finding[] =>
      transient ? [] : [{ level: "warning", message: `${table} is left out: ${reason}`, fix }],
    ),
    ...(await accessFindings(session, reading.tables)),
    ...tables.flatMap(layoutFindings),
  ];
}

async function takenNames({ target, owner }: Runtime, tables: SourceTable[]): Promise<Finding[]> {
  const foreign = new Set((await listTables(target, owner)).flatMap(({ name, ours }) => (ours ? [] : [name])));
  return tables
    .filter((table) => foreign.has(table.targetName))
    .map((table) =>
      asFinding({
        code: "TARGET_FOREIGN",
        message: `ClickHouse already has a table ${table.targetName} that this pipe did not create`,
      }),
    );
}

/** Checks both databases, and changes nothing. If one cannot be reached, the other is still checked. */
export async function preflight(runtime: Runtime): Promise<Preflight> {
  const guarded = (check: () => Promise<Finding[]>): Promise<Finding[]> =>
    check().catch((error: unknown) => [asFinding(toProblem(error))]);
  const tables: SourceTable[] = [];
  const postgres = await guarded(async () =>
    runtime.source.session(async (session) => {
      const server = await serverFindings(session, runtime.settings.name);
      return server[0]?.level === "error" ? server : [...server, ...(await tableFindings(runtime, session, tables))];
    }),
  );
  const clickhouse = await guarded(async () => [
    ...(await targetFindings(runtime.target)),
    ...(await takenNames(runtime, tables)),
  ]);
  return { postgres, clickhouse };
}
