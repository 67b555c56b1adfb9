import pg from "pg";
import { type ErrorCode, WalhouseError } from "../../common/errors.ts";
import { TLS_FAILURE } from "../../settings/urls.ts";

/** By SQLSTATE prefix; the first match wins. */
const CODES: [RegExp, ErrorCode][] = [
  [/^(28|3D)/, "POSTGRES_LOGIN"],
  [/^(08|57P|25P0[34])/, "POSTGRES_UNAVAILABLE"],
  [/^53300/, "POSTGRES_FULL"],
  [/^53400/, "POSTGRES_LIMIT"],
  [/^(40|53|55P03|55006|57014)/, "POSTGRES_BUSY"],
];

/** An error that the server reported. */
export class PostgresError extends WalhouseError {
  /** Its SQLSTATE. */
  readonly state: string;

  constructor(code: ErrorCode, state: string, message: string) {
    super(code, `Postgres: ${message} (${state})`);
    this.state = state;
  }
}

/** Data exceptions quote the value at fault. */
function withoutValues(state: string, message: string): string {
  if (state === "22021" || state === "22P05")
    return "a row holds text that cannot be converted from the database's encoding to UTF-8";
  return state.startsWith("22") ? "a value was refused" : message;
}

export function postgresError(error: unknown): WalhouseError {
  if (error instanceof WalhouseError) return error;
  if (error instanceof pg.DatabaseError) {
    const state = error.code ?? "";
    const code = CODES.find(([prefix]) => prefix.test(state))?.[1] ?? "POSTGRES_REJECTED";
    return new PostgresError(code, state, withoutValues(state, error.message));
  }
  const { code = "", message } = error as NodeJS.ErrnoException;
  if (TLS_FAILURE.test(code + message))
    return new WalhouseError("POSTGRES_TLS", `No verified TLS to Postgres: ${message}`);
  if (message.startsWith("SASL")) return new WalhouseError("POSTGRES_LOGIN", `Postgres wants a password: ${message}`);
  return new WalhouseError("POSTGRES_UNAVAILABLE", `Cannot reach Postgres: ${message || code}`);
}

export class GaveWay extends WalhouseError {
  constructor() {
    super("POSTGRES_BUSY", "walhouse gave way to a session that waited for a lock on the table");
  }
}

/** Whether a smaller piece of the same work might have got through: it timed out, or held its lock too long. */
export const tookTooLong = (error: unknown): boolean =>
  error instanceof GaveWay || (error instanceof PostgresError && error.state === "57014");
