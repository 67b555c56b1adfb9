/** Whether an error usually passes, holds up one table until it is mended, or needs someone to act before all else. */
export type Policy = "retry" | "pause" | "stop";

/** What gives way when the error comes up in one table's work: that table is paused, or the whole run ends. */
export type ErrorScope = "table" | "run";

/** Every error has a stable code. This is the one place that says what each does, and how to mend it. */
export const ERRORS = {
  SETTINGS_INVALID: ["stop", "run", "Correct the setting; docs/settings.md lists them."],
  SETTINGS_EXIST: [
    "stop",
    "run",
    "Move the settings file away first, or run `walhouse check --sql` for the script that suits it.",
  ],
  SETTINGS_UNKNOWN: [
    "stop",
    "run",
    "Run this in the pipe's folder, or once with its settings file. For the defaults, that file holds `{}`.",
  ],
  ENVIRONMENT_INVALID: [
    "stop",
    "run",
    "Set the variable; docs/settings.md lists them, and `walhouse dev` writes a set.",
  ],
  OPTION_INVALID: ["stop", "run", "Correct the option; `walhouse help COMMAND` lists them."],
  LISTEN_FAILED: ["stop", "run", "Give --listen another address, or stop the program that has this one."],
  PROGRAM_MISSING: ["stop", "run", "Install the program and run the command again."],
  LOCAL_STACK_FAILED: ["stop", "run", "See the logs in the stack's folder, or start it with another --dir."],
  MIGRATION_UNREADABLE: ["stop", "run", "Name SQL files that are saved in UTF-8, or pipe the SQL in."],
  SHADOW_UNFIT: [
    "stop",
    "run",
    "Set WALHOUSE_SHADOW_URL to an empty database on another server, with the source's major version and extensions.",
  ],
  NOT_SET_UP: ["stop", "run", "Run `walhouse setup`."],
  EXCLUSION_LIFTED: [
    "stop",
    "run",
    "Use the pipe's own settings, or none. To let that in, run `walhouse setup` with these, or deploy them.",
  ],
  HASH_KEY_UNFIT: [
    "stop",
    "run",
    "Set `WALHOUSE_HASH_KEY` to the pipe's key. For a new pipe, `openssl rand -hex 32` makes one.",
  ],
  HASH_KEY_CHANGED: [
    "stop",
    "table",
    "Put the earlier key back. Or run `walhouse setup` with the new one, which copies those tables again.",
  ],
  DATABASE_MISMATCH: [
    "stop",
    "run",
    "Correct the URL. If the database was restored or has moved, `walhouse setup` or a deploy takes it over.",
  ],
  IMPORT_REFUSED: ["stop", "run", "Nothing has moved. docs/running.md has the steps."],
  PIPE_PAUSED: ["stop", "run", "Run `walhouse resume`."],
  FORMAT_UNKNOWN: ["stop", "run", "A newer release wrote this. Deploy that release again."],
  LEASE_LOST: ["retry", "run", "Nothing to do: another worker has taken over."],
  INTERNAL: ["stop", "table", "This is a fault in walhouse. Please report it with the log line."],

  POSTGRES_UNAVAILABLE: [
    "retry",
    "table",
    "Check that the server is up and that WALHOUSE_POSTGRES_URL has its host and port.",
  ],
  POSTGRES_BUSY: [
    "retry",
    "table",
    "It is tried again. If it lasts, look for a long lock or a second reader of the slot.",
  ],
  POSTGRES_FULL: [
    "retry",
    "table",
    "It is tried again. If it lasts, raise the connection limit of the server or the role, or lower `copyConnections`.",
  ],
  POSTGRES_LOGIN: ["stop", "table", "Correct the user, password or database in WALHOUSE_POSTGRES_URL."],
  POSTGRES_TLS: [
    "stop",
    "table",
    "Give the server's CA in `tls.postgresCa`, or add sslmode=disable on a trusted network.",
  ],
  POSTGRES_POOLER: ["stop", "table", "Use the database's direct address: a transaction pooler cannot hold a session."],
  POSTGRES_NOT_READY: ["stop", "table", "Run `walhouse check`, which prints the fix."],
  POSTGRES_REJECTED: ["pause", "table", "Mend what Postgres names; `walhouse check` prints any grant that is missing."],
  POSTGRES_LIMIT: [
    "stop",
    "table",
    "Raise that limit for walhouse's role, as in `ALTER ROLE … SET temp_file_limit = '20GB'`. If time ran out, drop the slot, and the tables are copied again.",
  ],
  POSTGRES_STANDBY_BEHIND: [
    "retry",
    "run",
    "Bring that standby back, or take its slot out of synchronized_standby_slots. Changes wait in the slot meanwhile.",
  ],
  SLOT_TAKEN: [
    "stop",
    "run",
    "If the other deployment is gone, drop its slot with pg_drop_replication_slot, or the slot fills the disk. If it is still wanted, give this pipe another `name`.",
  ],
  STREAM_DAMAGED: [
    "retry",
    "table",
    "The slot is read again. If it lasts, run `walhouse teardown`, then `walhouse setup`.",
  ],

  CLICKHOUSE_UNAVAILABLE: [
    "retry",
    "run",
    "Check that the server is up and that WALHOUSE_CLICKHOUSE_URL has its HTTP port.",
  ],
  CLICKHOUSE_BUSY: [
    "retry",
    "table",
    "It is tried again. If it lasts, look at the server's merges, mutations and memory.",
  ],
  CLICKHOUSE_LOGIN: ["stop", "run", "Correct the user, password or database in WALHOUSE_CLICKHOUSE_URL."],
  CLICKHOUSE_TLS: ["stop", "run", "Give the server's CA in `tls.clickhouseCa`."],
  CLICKHOUSE_NOT_READY: ["stop", "run", "Run `walhouse check`, which prints the fix."],
  CLICKHOUSE_REJECTED: ["pause", "table", "Mend what ClickHouse names. The table then catches up by itself."],

  AWS_UNAVAILABLE: ["retry", "run", "It is tried again. In a VPC, check the route to SQS, S3, DynamoDB and Lambda."],
  AWS_REJECTED: ["stop", "run", "Check the AWS credentials, region and permissions."],
  DISK_FULL: ["retry", "run", "Free some space on that disk. Nothing is lost: changes wait in the slot meanwhile."],
  STATE_DIR_UNUSABLE: [
    "stop",
    "run",
    "Let this user write to that folder, or move it to a local disk and name that in WALHOUSE_STATE_DIR.",
  ],
  STATE_DAMAGED: [
    "retry",
    "table",
    "Run `walhouse sync`. If it lasts, run `walhouse teardown`, then `walhouse setup`.",
  ],
  SEGMENT_DAMAGED: ["retry", "run", "Nothing to do: it counts as a gap, and the tables are refreshed."],

  TABLE_MISSING: ["stop", "run", "Check its name, and that `tables` selects it."],
  TABLE_LEFT_OUT: ["stop", "run", "Mend what keeps it out; `walhouse check` lists that for every table."],
  CONDITION_INVALID: [
    "stop",
    "run",
    "Give `--where` a ClickHouse condition on the table's columns, narrow enough for one erase.",
  ],
  ROWS_IN_POSTGRES: ["stop", "run", "Delete those rows in Postgres first, or the next copy would bring them back."],
  ERASE_BLOCKED: [
    "stop",
    "run",
    "Mend what the message names, and run `walhouse erase` again. Until it prints a receipt, the rows may still be there.",
  ],
  NAME_CLASH: ["pause", "table", "Rename one of them, or set `target` or `exclude` in `overrides`."],
  NAME_TOO_LONG: ["pause", "table", "Set a shorter `target` for it in `overrides`."],
  OVERRIDE_INVALID: ["pause", "table", "Correct the table's entry in `overrides`."],
  TARGET_FOREIGN: ["pause", "table", "Rename or drop that ClickHouse table, or set another `target` in `overrides`."],
  UNION_NAME_TAKEN: ["pause", "table", "Give the `union` another name, or rename what has this one."],
  TARGET_CHANGED: ["pause", "table", "Undo the change in ClickHouse, or run `walhouse refresh` to rebuild the table."],
  ADDITION_BLOCKS: [
    "pause",
    "table",
    "Remove or change that addition in ClickHouse. The rebuild then goes on by itself.",
  ],
  RETAINED_ROWS_BLOCK: [
    "pause",
    "table",
    "Save those rows in another table if you need them. Then run `walhouse refresh`, which gives them up.",
  ],
  KEY_UNFIT: [
    "pause",
    "table",
    "Set the column's type to String in `overrides`, or mend the row and run `walhouse refresh`.",
  ],
  ROW_TOO_LARGE: ["pause", "table", "Shrink or delete the row, then run `walhouse refresh`."],
} as const satisfies Record<string, readonly [Policy, ErrorScope, string]>;

export type ErrorCode = keyof typeof ERRORS;

/** An error in the form that is stored and shown. Its message holds no secret and no row contents. */
export interface Problem {
  code: ErrorCode;
  message: string;
}

export class WalhouseError extends Error {
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = "WalhouseError";
    this.code = code;
  }
}

export const policyOf = (code: ErrorCode): Policy => ERRORS[code][0];
export const scopeOf = (code: ErrorCode): ErrorScope => ERRORS[code][1];
export const remedyOf = (code: ErrorCode): string => ERRORS[code][2];

export function toProblem(error: unknown): Problem {
  if (error instanceof WalhouseError) return { code: error.code, message: error.message };
  return { code: "INTERNAL", message: error instanceof Error ? error.message : String(error) };
}

export const toError = ({ code, message }: Problem): WalhouseError => new WalhouseError(code, message);

/** For an error in one table's work: the problem that pauses the table. One that must end the run is thrown again. */
export function problemOfTable(error: unknown): Problem {
  const problem = toProblem(error);
  if (scopeOf(problem.code) !== "table") throw error;
  return problem;
}

export const isTransient = (error: unknown): boolean => policyOf(toProblem(error).code) === "retry";

export const hasCode = (error: unknown, ...codes: ErrorCode[]): error is WalhouseError =>
  error instanceof WalhouseError && codes.includes(error.code);

/** For `catch`: an error with one of these codes gives `fallback`, and any other is thrown again. */
export const orElse =
  <const T>(fallback: T, ...codes: ErrorCode[]) =>
  (error: unknown): T => {
    if (!hasCode(error, ...codes)) throw error;
    return fallback;
  };

export const explain = ({ code, message }: Problem): string =>
  `${message.replace(/\.$/, "")}. ${remedyOf(code)} [${code}]`;
