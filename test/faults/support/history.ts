/** Text that does not compress, at 32 bytes for each count. */
const noise = (count) => `(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, ${count}))`;

/** Each step is a list of transactions. The pipeline catches up between steps. */
const STEPS = {
  "first copy": [
    `CREATE TABLE a (id int PRIMARY KEY, x text, y text);
     CREATE TABLE b (id int PRIMARY KEY, x text, y text);
     CREATE TABLE docs (id int PRIMARY KEY, n int NOT NULL, body text);
     INSERT INTO a SELECT i, 'ax' || i, 'ay' || i FROM generate_series(1, 300) i;
     INSERT INTO b SELECT i, 'bx' || i, 'by' || i FROM generate_series(1, 20) i;
     INSERT INTO docs SELECT i, i, ${noise(200)} || i FROM generate_series(1, 4) i`,
  ],
  "many segments": Array.from({ length: 12 }, (_, i) => `UPDATE a SET x = 'v${i}' WHERE id IN (1, ${i + 2})`),
  "columns swap names, and one comes with a default": [
    "UPDATE a SET x = 'before' WHERE id = 20",
    "ALTER TABLE a RENAME x TO t; ALTER TABLE a RENAME y TO x; ALTER TABLE a RENAME t TO y",
    "ALTER TABLE a ADD z int NOT NULL DEFAULT 7",
    "UPDATE a SET x = 'after', z = 8 WHERE id = 21; DELETE FROM a WHERE id = 22; INSERT INTO a VALUES (900, 'x', 'y')",
  ],
  truncate: ["TRUNCATE a; INSERT INTO a VALUES (1, 'new', 'new', 1), (2, 'new', 'new', 2)"],
  "tables swap names": [
    "UPDATE b SET x = 'before' WHERE id = 1",
    "ALTER TABLE a RENAME TO t; ALTER TABLE b RENAME TO a; ALTER TABLE t RENAME TO b",
    "UPDATE a SET x = 'after' WHERE id = 2; DELETE FROM b WHERE id = 2",
  ],
  "key changes under a TOAST value, and a segment goes to the bucket": [
    "UPDATE docs SET id = 10 WHERE id = 1; UPDATE docs SET id = 1 WHERE id = 2; UPDATE docs SET n = 30 WHERE id = 3",
    `INSERT INTO docs VALUES (5, 5, ${noise(14_000)})`,
  ],
  rebuild: [
    "DELETE FROM docs WHERE id = 5",
    "ALTER TABLE docs DROP CONSTRAINT docs_pkey, ADD PRIMARY KEY (n)",
    "UPDATE docs SET id = 40 WHERE n = 4",
  ],
  "a table is renamed, and another takes its name": [
    "DELETE FROM docs WHERE n = 1",
    "ALTER TABLE b RENAME TO c; CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1), (2)",
  ],
};

export const MIGRATIONS = {
  settings: { batchSize: 2 },
  steps: STEPS,
  refreshes: [/^public.docs: .*key/],
  tables: {
    a__versions: /ORDER BY \(?id/,
    b__versions: /ORDER BY \(?id/,
    c__versions: /ORDER BY \(?id/,
    docs__versions: /ORDER BY \(?n/,
  },
};
