import { commandOn } from "../../../common/printable.ts";
import { count } from "../../../common/units.ts";
import { type Difference } from "../../../features/audit/compare/settle.ts";
import type { TableVerdict } from "../../../tools/verify/command.ts";
import type { Pipe } from "../../process/pipe.ts";
import { complain, progressLines, say } from "../terminal.ts";

const MEANINGS = {
  missing: "is missing in ClickHouse",
  extra: "is only in ClickHouse",
  duplicate: "has several rows in ClickHouse",
  different: "differs",
};

function describe({ key, kind, columns, rows }: Difference): string {
  const where = columns?.length ? ` in ${columns.join(", ")}` : "";
  if (key.length > 0) return `key (${key.join(", ")}) ${MEANINGS[kind]}${where}`;
  return rows
    ? `ClickHouse has ${count(rows)} ${kind === "extra" ? "more" : "fewer"} rows`
    : `some rows differ${where}`;
}

function sayVerdict(verdict: TableVerdict): void {
  if (verdict.outcome === "left-out") return say(`${verdict.table} is not replicated: ${verdict.reason}`, "yellow");
  if (verdict.outcome === "unproven") return complain(`${verdict.table} cannot be compared: ${verdict.reason}`);
  const { table, rows, differences, more, unsettled, retained, expired, uncompared, repaired } = verdict;
  const remarks = [
    `${count(rows)} rows`,
    ...(repaired > 0 ? [`${count(repaired)} differed, and were repaired`] : []),
    ...(unsettled > 0 ? [`${count(unsettled)} were written meanwhile, and not compared`] : []),
    ...(retained > 0 ? [`${count(retained)} retained rows are only in ClickHouse`] : []),
    ...(expired > 0 ? [`${count(expired)} have expired under the TTL`] : []),
    ...uncompared.map((name) => `column ${name} has a TTL, and was not compared`),
  ];
  if (differences.length === 0) return say(`${table} is equal (${remarks.join("; ")})`, "green");
  complain(
    `${table} differs. \`walhouse verify --repair\` mends its rows, and \`${commandOn("refresh", table)}\` copies it again.`,
  );
  for (const difference of differences) complain(`  ${describe(difference)}`);
  if (more) complain("  and more");
}

export async function verify(pipe: Pipe, tables: string[], { repair }: { repair?: boolean }): Promise<void> {
  const show = progressLines();
  await pipe.verify(tables, {
    repair,
    onProgress: (table, rows) => show(`${table}: read ${count(rows)} rows`),
    onVerdict: sayVerdict,
  });
}
