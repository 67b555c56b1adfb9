import { InvalidArgumentError } from "commander";
import { WalhouseError } from "../../../common/errors.ts";
import { someNames } from "../../../common/finding.ts";
import { count, bytes as size } from "../../../common/units.ts";
import { type Alike, foldAlike } from "../../../tools/plan/alike.ts";
import { type Migration, readMigration, readMigrationFiles } from "../../../tools/plan/migration-files.ts";
import {
  exposedColumns,
  FAIL_ON,
  type FailOn,
  type NewColumn,
  type Plan,
  planFails,
  type TablePlan,
  totalVolume,
  type UnionPlan,
  type Volume,
} from "../../../tools/plan/report.ts";
import type { Pipe } from "../../process/pipe.ts";
import { type Colour, say, sayJson, stopSignal } from "../terminal.ts";

export type Line = [text: string, colour?: Colour];

const EFFECTS: Record<TablePlan["effect"], { sign: string; verb: string; colour: Colour }> = {
  alter: { sign: "~", verb: "will be altered in place", colour: "green" },
  copy: { sign: "+", verb: "will be copied", colour: "yellow" },
  pause: { sign: "!", verb: "will be paused", colour: "red" },
  stop: { sign: "-", verb: "will not be replicated", colour: "red" },
};

const volume = ({ rows, bytes }: Volume): string =>
  bytes > 0 ? `${rows > 0 ? `about ${count(rows)} rows, ` : ""}${size(bytes)}` : "no existing rows";

const labelled = (label: string, texts: (string | null)[], tint?: Colour): Line[] =>
  texts.flatMap((text) => (text ? [[`      ${label.padEnd(13)}${text}`, tint] as Line] : []));

const HINTS = { secret: ", may be a secret", personal: ", may be personal data" };

const describeColumn = ({ name, type, hashed, suggests }: NewColumn): string =>
  `${name} (${type}${hashed ? ", hashed" : suggests ? HINTS[suggests] : ""})`;

function tableLines({ plan, schemas }: Alike): Line[] {
  const { table, effect, changes, ddl, reason, newColumns, atStake, saferWay } = plan;
  const { sign, verb, colour } = EFFECTS[effect];
  const columns = newColumns.map(describeColumn).join(", ");
  const where = schemas.length > 1 ? ` in ${count(schemas.length)} schemas (${someNames(schemas)})` : "";
  return [
    [`  ${sign} ${table}${where} ${verb}${effect === "copy" ? `: ${volume(plan)}` : ""}`, colour],
    ...labelled("because", [reason]),
    ...labelled("change", changes),
    ...labelled("new columns", [columns], "bold"),
    ...labelled("at stake", atStake, "yellow"),
    ...labelled("ClickHouse", ddl, "dim"),
    ...labelled("safer", [saferWay]),
    [""],
  ];
}

const unionLines = ({ union, changes }: UnionPlan): Line[] => [
  [`  ~ union ${union} will change`, "green"],
  ...labelled("change", changes),
  [""],
];

function summary(tables: TablePlan[]): Line {
  const counts = Object.keys(EFFECTS).map(
    (kind) => `${tables.filter(({ effect }) => effect === kind).length} to ${kind}`,
  );
  const copied = totalVolume(tables.filter(({ effect }) => effect === "copy"));
  return [`Plan: ${counts.join(", ")}.${copied.bytes > 0 ? ` It copies ${volume(copied)}.` : ""}`, "bold"];
}

interface Guards {
  failOn?: FailOn[];
  allow?: string[];
}

/** What must be said last, where a reader looks for the verdict. */
function reservations(
  { refusedWrites, brokenViews, complete, tables }: Plan,
  { failOn = [], allow = [] }: Guards,
): Line[] {
  const refused = refusedWrites.map(({ table }) => table).join(", ");
  const lines: Line[] = [];
  if (!complete) lines.push(["This plan cannot tell all that the migration does. The warnings say why.", "yellow"]);
  for (const { view, table, reason } of brokenViews)
    lines.push([`This plan fails: view ${view}, which reads ${table}, would break. ${reason}`, "red"]);
  if (refused) lines.push([`This plan fails: Postgres would refuse the application's writes to ${refused}.`, "red"]);
  const failing = tables.map((table) => ({ ...table, newColumns: exposedColumns(table, failOn, allow) }));
  const exposed = foldAlike(failing).flatMap(({ plan }) => plan.newColumns.map(({ name }) => `${plan.table}.${name}`));
  if (exposed.length > 0)
    lines.push([
      `This plan fails: ${exposed.join(", ")} would be copied in the clear. Name each under \`exclude\` or \`hash\` in \`overrides\`, or let it in with --allow.`,
      "red",
    ]);
  return lines;
}

export function planLines(plan: Plan, guards: Guards = {}): Line[] {
  const { refusal, refusedAt, tables, unions, warnings } = plan;
  const notes = warnings.flatMap((warning): Line[] => [[`Warning: ${warning}`, "yellow"], [""]]);
  if (refusedAt) {
    const safer: Line[] = refusedAt.saferWay ? [[`  Safer: ${refusedAt.saferWay}`]] : [];
    return [
      ...notes,
      [`Postgres would refuse ${refusedAt.file}:${refusedAt.line}:`, "red"],
      [`  ${refusal} (${refusedAt.sqlState})`],
      ...safer,
    ];
  }
  const last = reservations(plan, guards);
  if (tables.length > 0)
    return [
      ["After this migration:"],
      [""],
      ...foldAlike(tables).flatMap(tableLines),
      ...unions.flatMap(unionLines),
      ...notes,
      summary(tables),
      ...last,
    ];
  return last.length > 0 ? [...notes, ...last] : [...notes, ["No changes. No replicated table is affected.", "green"]];
}

/** For an option that may be repeated, or hold a list with commas. */
export const parseList = (text: string, earlier: string[] = []): string[] => [
  ...earlier,
  ...text.split(",").map((word) => word.trim()),
];

export function parseFailOn(text: string, earlier?: FailOn[]): FailOn[] {
  const asked = parseList(text, earlier).map((word) => FAIL_ON.find((each) => each === word));
  if (!asked.every((each) => each !== undefined))
    throw new InvalidArgumentError(`Allowed choices are ${FAIL_ON.join(", ")}.`);
  return asked;
}

const INTERRUPTED = 130;

async function migrationsIn(files: string[]): Promise<Migration[]> {
  if (files.length === 0 && process.stdin.isTTY)
    throw new WalhouseError("MIGRATION_UNREADABLE", "No file is named, and nothing is piped in");
  if (files.length > 0 && !files.includes("-")) return readMigrationFiles(files);
  const migrations: Migration[] = [];
  for (const file of files.length > 0 ? files : ["-"])
    migrations.push(
      ...(file === "-" ? [await readMigration("stdin", process.stdin)] : await readMigrationFiles([file])),
    );
  return migrations;
}

export async function plan(
  pipe: Pipe,
  files: string[],
  { json, failOn, allow }: Guards & { json?: boolean },
): Promise<void> {
  const migrations = await migrationsIn(files);
  const interruption = new AbortController();
  void stopSignal().then(() => interruption.abort());
  try {
    const result = await pipe.plan(migrations, { signal: interruption.signal });
    if (json) sayJson(result);
    else for (const line of planLines(result, { failOn, allow })) say(...line);
    if (planFails(result, failOn, allow)) process.exitCode = 1;
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    process.exitCode = INTERRUPTED;
  }
}
