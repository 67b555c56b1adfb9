/** What the pipeline does about an error: try again, pause one table, or stop until someone acts. */
export type Policy = "retry" | "pause" | "stop";

/** Every error has a stable code. This is the one place that maps a code to its policy and its remedy. */
export const ERRORS = {
  SETTINGS_INVALID: ["stop", "Correct the setting; docs/settings.md lists them."],
  ENVIRONMENT_INVALID: ["stop", "Set the variable; docs/settings.md lists them, and `walhouse dev` writes a set."],
  PROGRAM_MISSING: ["stop", "Install the program and run the command again."],
  LOCAL_STACK_FAILED: ["stop", "See the logs in the stack's folder, or start it with another --dir."],
  NOT_SET_UP: ["stop", "Run `walhouse setup`."],
  PIPE_PAUSED: ["stop", "Run `walhouse resume`."],
  FORMAT_UNKNOWN: ["stop", "A newer release wrote this. Deploy that release again."],
  LEASE_LOST: ["retry", "Nothing to do: another worker has taken over."],
  INTERNAL: ["stop", "This is a fault in walhouse. Please report it with the log line."],

  POSTGRES_UNAVAILABLE: ["retry", "Check that the server is up and that WALHOUSE_POSTGRES_URL has its host and port."],
  POSTGRES_BUSY: ["retry", "It is tried again. If it lasts, look for a long lock or a second reader of the slot."],
  POSTGRES_LOGIN: ["stop", "Correct the user, password or database in WALHOUSE_POSTGRES_URL."],
  POSTGRES_TLS: ["stop", "Give the server's CA in `tls.postgresCa`, or add sslmode=disable on a trusted network."],
  POSTGRES_POOLER: ["stop", "Use the database's direct address: a transaction pooler cannot hold a session."],
  POSTGRES_NOT_READY: ["stop", "Run `walhouse check`, which prints the fix."],
  POSTGRES_REJECTED: ["pause", "Mend what Postgres names; `walhouse check` prints any grant that is missing."],
  STREAM_DAMAGED: ["retry", "The slot is read again. If it lasts, run `walhouse teardown`, then `walhouse setup`."],

  CLICKHOUSE_UNAVAILABLE: ["retry", "Check that the server is up and that WALHOUSE_CLICKHOUSE_URL has its HTTP port."],
  CLICKHOUSE_BUSY: ["retry", "It is tried again. If it lasts, look at the server's merges, mutations and memory."],
  CLICKHOUSE_LOGIN: ["stop", "Correct the user, password or database in WALHOUSE_CLICKHOUSE_URL."],
  CLICKHOUSE_TLS: ["stop", "Give the server's CA in `tls.clickhouseCa`."],
  CLICKHOUSE_REJECTED: ["pause", "Mend what ClickHouse names. The table then catches up by itself."],

  AWS_UNAVAILABLE: ["retry", "It is tried again. In a VPC, check the route to SQS, S3, DynamoDB and Lambda."],
  AWS_REJECTED: ["stop", "Check the AWS credentials, region and permissions."],
  SEGMENT_DAMAGED: ["retry", "Nothing to do: it counts as a gap, and the tables are refreshed."],

  TABLE_MISSING: ["stop", "Create the table, or correct its name."],
  NAME_CLASH: ["pause", "Rename one of them, or set `target` or `exclude` in `overrides`."],
  OVERRIDE_INVALID: ["pause", "Correct the table's entry in `overrides`."],
  TARGET_FOREIGN: ["pause", "Rename or drop that ClickHouse table, or set another `target` in `overrides`."],
  TARGET_CHANGED: ["pause", "Undo the change in ClickHouse, or run `walhouse refresh` to rebuild the table."],
  KEY_UNFIT: ["pause", "Set the column's type to String in `overrides`, or mend the row and run `walhouse refresh`."],
  ROW_TOO_LARGE: ["pause", "Shrink or delete the row, then run `walhouse refresh`."],
} as const satisfies Record<string, readonly [Policy, string]>;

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
export const remedyOf = (code: ErrorCode): string => ERRORS[code][1];

export function toProblem(error: unknown): Problem {
  if (error instanceof WalhouseError) return { code: error.code, message: error.message };
  return { code: "INTERNAL", message: error instanceof Error ? error.message : String(error) };
}

export const hasCode = (error: unknown, ...codes: ErrorCode[]): error is WalhouseError =>
  error instanceof WalhouseError && codes.includes(error.code);

export const explain = ({ code, message }: Problem): string =>
  `${message.replace(/\.$/, "")}. ${remedyOf(code)} [${code}]`;
