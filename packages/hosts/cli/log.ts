// The log of a command that runs until it is stopped. Each line has its time and its level: as text on a terminal, and
// as JSON anywhere else, since a program will read it there.

import { styleText } from "node:util";
import { explain, toProblem, WalhouseError } from "../../common/errors.ts";
import type { Telemetry } from "../../common/metrics.ts";
import { printable } from "../../common/printable.ts";

type Level = Parameters<Telemetry["log"]>[0];
type Fields = Parameters<Telemetry["log"]>[2];

const COLOURS = { info: "green", warn: "yellow", error: "red" } as const;

export function logLine(stream: NodeJS.WriteStream, level: Level, message: string, fields: Fields = {}): string {
  const time = new Date().toISOString();
  if (!stream.isTTY) return printable(JSON.stringify({ time, level, message, ...fields }));
  const lead = `${styleText("dim", time, { stream })} ${styleText(COLOURS[level], level.padEnd(5), { stream })}`;
  return `${lead} ${printable(fields.table ? `${fields.table}: ${message}` : message)}`;
}

export const log: Telemetry["log"] = (...line) => console.log(logLine(process.stdout, ...line));

export const logTelemetry: Telemetry = { log, metric: () => {} };

/** For the error that ends such a command. It goes to stderr, and makes the command fail. */
export function logFailure(error: unknown): void {
  const problem = toProblem(error);
  const cause = error instanceof WalhouseError ? (error.cause ?? error) : error;
  const stack = problem.code === "INTERNAL" && cause instanceof Error ? cause.stack : undefined;
  console.error(logLine(process.stderr, "error", explain(problem), { code: problem.code, ...(stack && { stack }) }));
  if (stack && process.stderr.isTTY) for (const line of stack.split("\n")) console.error(printable(line));
  process.exitCode = 1;
}
