const TOAST = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))";

const create = (table) => `CREATE TABLE ${table} (id int PRIMARY KEY, n int NOT NULL, x text, y text, body text);
  INSERT INTO ${table} SELECT i, i, 'x', 'y', CASE WHEN i % 10 = 0 THEN ${TOAST} END FROM generate_series(1, 500) i`;

/** These have no key, and are full of equal rows. `log` only grows. pgbench's own history table has no key either. */
const keyless = (table) =>
  `CREATE TABLE ${table} (n int, x text); INSERT INTO ${table} SELECT i % 5, 'x' FROM generate_series(1, 500) i`;

export const SIDE_TABLES = [...["docs", "notes"].map(create), ...["log", "tags"].map(keyless)].join(";");

/** A pgbench script for the side tables. It moves keys and leaves TOAST values unchanged. */
export const SIDE_WRITES = String.raw`\set a random(1, 600)
\set b random(1, 600)
UPDATE docs SET x = md5(random()::text) WHERE id = :a;
UPDATE docs SET id = :b WHERE id = :a AND NOT EXISTS (SELECT FROM docs WHERE id = :b);
DELETE FROM notes WHERE id = :a;
INSERT INTO notes (id, n, x, y) VALUES (:b, :a, 'x', 'y') ON CONFLICT DO NOTHING;
INSERT INTO log (n, x) VALUES (:a % 5, 'x'), (:a % 5, 'x');
INSERT INTO tags (n, x) VALUES (:a % 5, 'x');
DELETE FROM tags WHERE ctid = (SELECT min(ctid) FROM tags WHERE n = :b % 5);
`;

const pick = (list) => list[Math.floor(Math.random() * list.length)];
const swap = (rename, a, b) => [rename(a, "spare"), rename(b, a), rename("spare", b)].join(";");
const side = () => pick(["docs", "notes"]);
// A refresh would hide a lost change, so pgbench's own tables get only migrations that need none.
const any = () => pick(["docs", "notes", "pgbench_accounts", "pgbench_tellers", "tags"]);
const extra = () => `extra${pick([1, 2, 3])}`;

const MIGRATIONS = [
  () =>
    `ALTER TABLE ${any()} ADD IF NOT EXISTS ${extra()} ${pick(["int DEFAULT 7", "text", "timestamptz DEFAULT now()"])}`,
  () => `ALTER TABLE ${any()} DROP IF EXISTS ${extra()}`,
  (table = side()) => swap((from, to) => `ALTER TABLE ${table} RENAME ${from} TO ${to}`, "x", "y"),
  () => swap((from, to) => `ALTER TABLE ${from} RENAME TO ${to}`, "docs", "notes"),
  (table = side()) =>
    `TRUNCATE ${table}; INSERT INTO ${table} (id, n, body) SELECT i, i, ${TOAST} FROM generate_series(1, 50) i`,
  () => `ALTER TABLE ${side()} ALTER n TYPE ${pick(["int", "bigint"])} USING n + 1`,
  () => `ALTER TABLE ${side()} ALTER id TYPE ${pick(["int", "bigint"])}`,
  () => `ALTER TABLE ${side()} ADD IF NOT EXISTS ${extra()} float8 DEFAULT random()`,
  (table = side()) => `DROP TABLE ${table}; ${create(table)}`,
  () => `VACUUM FULL ${side()}`,
];

export const randomMigration = () => pick(MIGRATIONS)();
