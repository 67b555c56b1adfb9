import { expect } from "vitest";

export const HASH_KEY = "0123456789abcdef0123456789abcdef";

/** In Postgres, `h` gives the hash of a value as it prints. */
export async function withHashKey(pipe, key = HASH_KEY) {
  pipe.env.WALHOUSE_HASH_KEY = key;
  pipe.host = pipe.newHost();
  await pipe.postgres(`CREATE EXTENSION IF NOT EXISTS pgcrypto;
    CREATE OR REPLACE FUNCTION h(value anyelement) RETURNS text STRICT LANGUAGE sql AS $$ SELECT encode(hmac(concat(value), '${key}', 'sha256'), 'hex') $$`);
  return pipe;
}

/** `columns` has `h(name)` for each that is hashed. */
export async function expectHashed(pipe, columns, table) {
  const wanted = await pipe.postgres(`SELECT ${columns} FROM ${table} ORDER BY 1`);
  expect(wanted).not.toEqual([]);
  expect(await pipe.clickhouse(`SELECT ${columns.replaceAll("h(", "(")} FROM ${table} ORDER BY 1`)).toEqual(wanted);
}
