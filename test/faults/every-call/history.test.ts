import { expect, test } from "vitest";
import { FAULTS, playEveryCall } from "../support/every-call.ts";

const HISTORY = {
  settings: { batchSize: 2, overrides: { t: { history: true } } },
  steps: {
    "first copy": [
      `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
       INSERT INTO t VALUES (1, 1, repeat('a', 3000)), (2, 2, 'b')`,
    ],
    changes: [
      "UPDATE t SET n = 3 WHERE id = 1",
      "ALTER TABLE t RENAME n TO m",
      "TRUNCATE t; INSERT INTO t VALUES (3, 4, 'c'), (4, 5, 'd')",
    ],
    rebuild: [
      "UPDATE t SET m = 6 WHERE id = 3",
      "ALTER TABLE t ALTER m TYPE text USING CASE m WHEN 5 THEN 'five' ELSE m::text END",
    ],
    "new key": [
      "UPDATE t SET body = 'e' WHERE id = 4",
      "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, m); DELETE FROM t WHERE id = 3",
    ],
    rename: ["ALTER TABLE t RENAME TO u"],
  },
  // A rename with a TRUNCATE looks like a rewrite.
  refreshes: [/^public.u: column m was altered/, /^public.u: column m changed type/, /^public.u: the key/],
  tables: { u__at: /^CREATE VIEW/, u__history: /MergeTree/, u__versions: /ORDER BY/ },
  answers: {
    "SELECT _operation, id, m, length(body) FROM u__history ORDER BY _version, id": [
      "copy | 1 | 1 | 3000",
      "copy | 2 | 2 | 1",
      "update | 1 | 3 | 3000",
      "truncate | 1 | NULL | NULL",
      "truncate | 2 | NULL | NULL",
      "insert | 3 | 4 | 1",
      "insert | 4 | 5 | 1",
      "update | 3 | 6 | 1",
      "copy | 4 | five | 1",
      "update | 4 | five | 1",
      "copy | 3 | 6 | 1",
      "copy | 4 | five | 1",
      "delete | 3 | 6 | NULL",
    ],
    "SELECT id, m FROM u__at(time = now64(6))": ["4 | five"],
  },
};

test.for(FAULTS)("a history has each change once when every call is %s", { timeout: 600_000 }, async ([, fault]) => {
  const queue = await playEveryCall(HISTORY, fault);
  expect(queue.repeats).toBeGreaterThan(0);
});
