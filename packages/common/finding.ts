import { type Problem, remedyOf } from "./errors.ts";

/** One result of a preflight. "unchecked" means that the check itself could not run. */
export interface Finding {
  level: "ok" | "warning" | "error" | "unchecked";
  message: string;
  /** For a reader: SQL where there is some; else what to do. */
  fix?: string;
  /** The part of the fix that can be run as it stands. */
  sql?: string;
  /** Set on an error that concerns single tables, so that `setup` can go on for the others. */
  tablesOnly?: true;
}

export type Fix = Pick<Finding, "fix" | "sql">;

export const sqlFix = (sql: string, note?: string): Fix => ({ fix: note ? `${sql} -- ${note}` : sql, sql });

/** Reads a fix that is whole statements, a statement with "(...)" to fill in, or prose. */
export const readFix = (fix?: string): Fix =>
  fix && /^[A-Z]{4,} .*;$/s.test(fix) && !fix.includes("(...)") ? sqlFix(fix) : { fix };

export const finding = (sound: boolean, ok: string, level: Finding["level"], message: string, fix: Fix): Finding =>
  sound ? { level: "ok", message: ok } : { level, message, ...fix };

export const problemFinding = ({ code, message }: Problem, level: Finding["level"] = "error"): Finding => ({
  level,
  message,
  fix: `${remedyOf(code)} [${code}]`,
});

export const tableError = (message: string, fix: Fix): Finding => ({
  level: "error",
  message,
  ...fix,
  tablesOnly: true,
});

export const tableProblem = (problem: Problem): Finding => ({ ...problemFinding(problem), tablesOnly: true });

export const stopsSetup = ({ level, tablesOnly }: Finding): boolean => level === "error" && !tablesOnly;

const MOST_NAMES = 3;

/** "a, b, c and 9 more". */
export const someNames = (names: string[]): string =>
  names.slice(0, MOST_NAMES).join(", ") + (names.length > MOST_NAMES ? ` and ${names.length - MOST_NAMES} more` : "");
