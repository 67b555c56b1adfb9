import { createInterface } from "node:readline/promises";
import { styleText } from "node:util";
import { type Finding, readFix } from "../../common/finding.ts";
import type { Telemetry } from "../../common/metrics.ts";
import { printable, printableSql } from "../../common/printable.ts";

export type Colour = "bold" | "dim" | "green" | "red" | "yellow";

/** Prints exactly one line, whatever the text holds. */
export function say(text = "", colour?: Colour): void {
  console.log(colour ? styleText(colour, printable(text)) : printable(text));
}

/** For text whose line breaks are all walhouse's own. */
export function sayLines(text: string): void {
  for (const line of text.split("\n")) say(line);
}

export const sayJson = (value: unknown): void => sayLines(JSON.stringify(value, null, 2));

/** A fix that is SQL can be pasted as it is shown. */
export function sayFix(indent: number, fix: string | null | undefined, colour?: Colour): void {
  if (fix) say(`${" ".repeat(indent)}Fix: ${readFix(fix).sql ? printableSql(fix) : fix}`, colour);
}

/** Prints to stderr. */
export function remark(text: string, colour?: Colour): void {
  console.error(colour ? styleText(colour, printable(text), { stream: process.stderr }) : printable(text));
}

/** Prints to stderr, and makes the command fail. */
export function complain(text: string): void {
  remark(text, "red");
  process.exitCode = 1;
}

export async function confirmed(question: string): Promise<boolean> {
  if (!process.stdin.isTTY) return false;
  using prompt = createInterface(process.stdin, process.stderr);
  return /^y(es)?$/i.test((await prompt.question(`${question} [y/N] `)).trim());
}

/** Prints where an unforeseen error came from. Its stack starts with its message, which is outside text too. */
export function remarkStack(error: unknown): void {
  if (!(error instanceof Error)) return;
  remark(String(error));
  for (const frame of error.stack?.split("\n").slice(error.message.split("\n").length) ?? []) remark(frame);
}

/** Metrics are for CloudWatch. In a terminal, the log lines and `status` tell the same. */
const telemetryThrough = (print: typeof remark): Telemetry => ({
  log: (level, message, { table } = {}) =>
    print(table ? `${table}: ${message}` : message, level === "info" ? undefined : "yellow"),
  metric: () => {},
});

export const terminalTelemetry: Telemetry = telemetryThrough(say);

/** For a command whose standard output is its result alone. */
export const remarkingTelemetry: Telemetry = telemetryThrough(remark);

export const quietTelemetry: Telemetry = { log: () => {}, metric: () => {} };

const COLOURS: Record<Finding["level"], Colour | undefined> = {
  ok: undefined,
  warning: "yellow",
  error: "red",
  unchecked: "yellow",
};

export function sayFinding({
  level,
  message,
  fix,
}: Pick<Finding, "level" | "message"> & { fix?: string | null }): void {
  say(`  ${level.padEnd(9)} ${message}`, COLOURS[level]);
  sayFix(12, fix);
}

/** Returns a function that prints lines of progress, at most every two seconds. */
export function progressLines(): (...lines: string[]) => void {
  let lastMs = Date.now();
  return (...lines) => {
    if (lines.length === 0 || Date.now() - lastMs < 2000) return;
    lastMs = Date.now();
    for (const line of lines) say(line, "dim");
  };
}

/** Pads each cell to its column's width. */
export function alignRows(cells: string[][]): string[] {
  const rows = cells.map((row) => row.map(printable));
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0))) ?? [];
  return rows.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  "));
}

/** Resolves at the first SIGINT or SIGTERM. Later ones are ignored, since npm passes Ctrl-C on a second time. */
export function stopSignal(): Promise<undefined> {
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => resolve(undefined));
  });
}
