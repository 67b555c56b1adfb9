import * as z from "zod/mini";
import { ERRORS, type ErrorCode, WalhouseError } from "../../common/errors.ts";

export const position = z.string().check(z.regex(/^[0-9a-f]{32}$/));
export const strings = z.array(z.string());
export const numbers = z.array(z.number());
export const byNumber = <Value extends z.ZodMiniType>(value: Value) => z.record(z.number(), value);

export const problem = z.object({ code: z.enum(Object.keys(ERRORS) as ErrorCode[]), message: z.string() });
export const retry = z.object({ problem, attempts: z.number(), retryAtMs: z.number() });

type Complete<T> = T extends object ? { [Key in keyof T]-?: Complete<T[Key]> } : T;
type Same<A, B> = [Complete<A>, Complete<B>] extends [Complete<B>, Complete<A>] ? unknown : never;

/**
 * Declares `schema` to be the stored form of `Value`. It compiles only if what the schema gives has exactly the fields
 * of `Value`, optional ones included. So a rename in the code cannot change the format unnoticed: it needs a mapping.
 */
export const storedForm =
  <Value>() =>
  <Schema extends z.ZodMiniType>(schema: Schema & Same<z.output<Schema>, Value>): z.ZodMiniType<Value> =>
    schema as z.ZodMiniType as z.ZodMiniType<Value>;

/** The message names the field at fault, and never its value. */
function check<Value>(schema: z.ZodMiniType<Value>, value: unknown): Value {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const field = result.error.issues[0]?.path.join(".");
  throw new WalhouseError("STATE_DAMAGED", `The pipe's state is not valid${field ? ` in ${field}` : ""}`);
}

export function decode<Value>(schema: z.ZodMiniType<Value>, text: string): Value {
  try {
    return check(schema, JSON.parse(text));
  } catch (error) {
    throw error instanceof SyntaxError ? new WalhouseError("STATE_DAMAGED", "The pipe's state is not JSON") : error;
  }
}

/** It is checked on the way out too, so that nothing is stored that could not be read back. */
export const encode = <Value>(schema: z.ZodMiniType<Value>, value: Value): string =>
  JSON.stringify(check(schema, value));
