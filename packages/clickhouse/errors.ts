import { ClickHouseError } from "@clickhouse/client";
import { type ErrorCode, WalhouseError } from "../common/errors.ts";
import { TLS_FAILURE } from "../settings/urls.ts";

/** By ClickHouse's name for the error; the first match wins. */
const CODES: [RegExp, ErrorCode][] = [
  [
    /AUTHENTICATION_FAILED|REQUIRED_PASSWORD|WRONG_PASSWORD|UNKNOWN_USER|UNKNOWN_DATABASE|IP_ADDRESS_NOT_ALLOWED/,
    "CLICKHOUSE_LOGIN",
  ],
  [
    /TOO_MANY_|TIMEOUT|MEMORY_LIMIT|KEEPER|NETWORK|READ_ONLY|UNKNOWN_STATUS|CANNOT_ASSIGN|DEADLOCK|ABORTED|CANCELLED|S3_ERROR|UNFINISHED|OVERLOADED|QUOTA/,
    "CLICKHOUSE_BUSY",
  ],
  [/UNKNOWN_TABLE|NO_SUCH_COLUMN|NOT_FOUND_COLUMN/, "TARGET_CHANGED"],
];

/** Errors whose text is about names alone. Any other that an insert meets may quote a row. */
const ROW_FREE = /ACCESS_DENIED|UNKNOWN_|NO_SUCH_COLUMN|TOO_MANY_|AUTHENTICATION|NOT_ENOUGH_SPACE|READ_?ONLY/;

/** Errors that say which name is at fault. They may go on to quote the statement, with its values. */
const ABOUT_A_NAME =
  /ILLEGAL_COLUMN|DUPLICATE_COLUMN|NO_SUCH_COLUMN|THERE_IS_NO_COLUMN|ALTER_OF_COLUMN|UNKNOWN_(IDENTIFIER|SETTING|FUNCTION)/;

/** Quoted text, or a run of it, and before it the word that marks it as a name, if there is one. */
const QUOTED = /(\b(?:columns?|setting|identifier|you meant):? \[?)?'(?:[^'\\]|\\.)*'(?:[ ,]'(?:[^'\\]|\\.)*')*/gi;

function withoutValues({ type = "", message }: ClickHouseError, inserting: boolean): string {
  if (!inserting || ROW_FREE.test(type))
    return message
      .replace(/\s+/g, " ")
      .replace(QUOTED, (text, mark = "") => (mark && ABOUT_A_NAME.test(type) ? text : `${mark}'…'`))
      .slice(0, 400)
      .trim();
  const constraint = /^Constraint `[^`]*`/.exec(message)?.[0];
  const view = /while pushing to view \S+$/.exec(message.replace(/ \([0-9a-f-]{36}\).*$/s, ""))?.[0];
  return constraint
    ? `${constraint} is violated`
    : `an insert was refused ${view ?? "(system.query_log has the details)"}`;
}

export function clickhouseError(error: unknown, inserting = false): WalhouseError {
  if (error instanceof ClickHouseError) {
    if (/constraint `walhouse_/i.test(error.message) || (!inserting && error.type?.includes("THROW_IF")))
      return new WalhouseError(
        "TARGET_CHANGED",
        "The ClickHouse table is not the one that walhouse left under that name",
      );
    const code = CODES.find(([name]) => name.test(error.type ?? ""))?.[1] ?? "CLICKHOUSE_REJECTED";
    return new WalhouseError(code, `ClickHouse: ${withoutValues(error, inserting)} (${error.type ?? error.code})`);
  }
  const { code = "", message } = error as NodeJS.ErrnoException;
  if (TLS_FAILURE.test(code)) return new WalhouseError("CLICKHOUSE_TLS", `No verified TLS to ClickHouse: ${message}`);
  if (message.startsWith("Timeout")) return new WalhouseError("CLICKHOUSE_BUSY", "ClickHouse did not answer in time");
  // Without a code, the message is the body of some other answer, and could hold anything.
  return new WalhouseError(
    "CLICKHOUSE_UNAVAILABLE",
    `Cannot reach ClickHouse: ${code ? message || code : "the answer was not its own"}`,
  );
}
