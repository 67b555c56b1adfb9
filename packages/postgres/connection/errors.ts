import pg from "pg";
import { type ErrorCode, WalhouseError } from "../../core/errors.ts";
import { TLS_FAILURE } from "../../core/settings/urls.ts";

/** By SQLSTATE prefix; the first match wins. */
const CODES: [RegExp, ErrorCode][] = [
  [/^(28|3D)/, "POSTGRES_LOGIN"],
  [/^(08|57P|53300|25P03)/, "POSTGRES_UNAVAILABLE"],
  [/^(40|53|55P03|55006|57014)/, "POSTGRES_BUSY"],
];

export function postgresError(error: unknown): WalhouseError {
  if (error instanceof WalhouseError) return error;
  if (error instanceof pg.DatabaseError) {
    const state = error.code ?? "";
    // Data exceptions quote the value at fault.
    const message = state.startsWith("22") ? "a value was refused" : error.message;
    const code = CODES.find(([prefix]) => prefix.test(state))?.[1] ?? "POSTGRES_REJECTED";
    return new WalhouseError(code, `Postgres: ${message} (${state})`);
  }
  const { code = "", message } = error as NodeJS.ErrnoException;
  if (TLS_FAILURE.test(code + message))
    return new WalhouseError("POSTGRES_TLS", `No verified TLS to Postgres: ${message}`);
  if (message.startsWith("SASL")) return new WalhouseError("POSTGRES_LOGIN", `Postgres wants a password: ${message}`);
  return new WalhouseError("POSTGRES_UNAVAILABLE", `Cannot reach Postgres: ${message || code}`);
}
