import { styleText } from "node:util";
import type { Finding } from "../../common/finding.ts";
import type { Telemetry } from "../../common/metrics.ts";

/** Names come from the database, and must not be able to steer the terminal. */
const printable = (text: string): string => text.replace(/[^\P{Cc}\n]/gu, (char) => JSON.stringify(char).slice(1, -1));

export type Colour = "bold" | "dim" | "green" | "red" | "yellow";

export function say(text = "", colour?: Colour): void {
  console.log(colour ? styleText(colour, printable(text)) : printable(text));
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

/** Metrics are for CloudWatch. In a terminal, the log lines and `status` tell the same. */
export const terminalTelemetry: Telemetry = {
  log: (level, message, { table } = {}) =>
    say(table ? `${table}: ${message}` : message, level === "info" ? undefined : "yellow"),
  metric: () => {},
};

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
  if (fix) say(`  ${"".padEnd(9)} Fix: ${fix}`);
}

/** Returns a function that prints a line of progress, at most every two seconds. */
export function progressLine(): (text: string) => void {
  let lastMs = Date.now();
  return (text) => {
    if (!text || Date.now() - lastMs < 2000) return;
    lastMs = Date.now();
    say(text, "dim");
  };
}

export const count = (value: number): string => value.toLocaleString("en");

/** Pads each cell to its column's width. */
export function alignRows(rows: string[][]): string[] {
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0))) ?? [];
  return rows.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  "));
}

/** Resolves at the first SIGINT or SIGTERM. Later ones are ignored, since npm passes Ctrl-C on a second time. */
export function stopSignal(): Promise<undefined> {
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => resolve(undefined));
  });
}
