// Whatever is stored has a schema, and its type is inferred from that. So a change to a type is a change of format,
// and needs a migration in state/migrations.

import * as z from "zod/mini";
import { ERRORS, type ErrorCode, WalhouseError } from "./errors.ts";

export const strings = z.array(z.string());
export const numbers = z.array(z.number());
export const flag = z.optional(z.literal(true));

export const storedProblem = z.object({ code: z.enum(Object.keys(ERRORS) as ErrorCode[]), message: z.string() });

/** The message names the field at fault, and never its value. */
export function validate<Value>(schema: z.ZodMiniType<Value>, value: unknown): Value {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const field = result.error.issues[0]?.path.join(".");
  throw new WalhouseError("STATE_DAMAGED", `The pipe's state is not valid${field ? ` in ${field}` : ""}`);
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new WalhouseError("STATE_DAMAGED", "The pipe's state is not JSON");
  }
}

export const parseStored = <Value>(schema: z.ZodMiniType<Value>, text: string): Value =>
  validate(schema, parseJson(text));

/** It is checked on the way out too, so that nothing is stored that could not be read back. */
export const printStored = <Value>(schema: z.ZodMiniType<Value>, value: Value): string =>
  JSON.stringify(validate(schema, value));
