// The table that the tests of history begin with, and how they read it.

import { lines } from "./expectations.ts";

export const ON = { overrides: { t: { history: true } } };
export const TABLE =
  "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, note text); INSERT INTO t VALUES (1, 10, 'a'), (2, 20, NULL), (3, 30, 'c')";

export const changes = (pipe, columns = "id, n", table = "t") =>
  lines(pipe, `SELECT _operation, ${columns} FROM ${table}__history ORDER BY _version, 2`);
export const notesOf = async (pipe) => (await pipe.table("public.t")).notes.join("\n");
