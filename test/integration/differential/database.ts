import pg from "pg";

/** A column's comment holds its type as the generators spell it, and so follows it through renames and rollbacks. */
const TABLES = `
  SELECT c.oid::int, relname AS name, relkind = 'p' AS partitioned, relnamespace = 'away'::regnamespace AS away,
    EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS inherits,
    NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid) AS keyless,
    ARRAY(SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = c.oid AND relkind = 'p' ORDER BY inhrelid) AS partitions,
    (SELECT json_agg(json_build_object(
        'attnum', attnum, 'name', quote_ident(attname), 'bareName', attname, 'notNull', attnotnull,
        'type', coalesce((SELECT col_description(inhparent, p.attnum) FROM pg_inherits JOIN pg_attribute p ON p.attrelid = inhparent
          WHERE inhrelid = c.oid AND p.attname = a.attname), col_description(c.oid, attnum)),
        'generated', attgenerated <> '',
        'key', attname = 'part' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND attnum = ANY(indkey))) ORDER BY attnum)
      FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns
  FROM pg_class c WHERE relnamespace::regnamespace::text IN ('public', 'away') AND relkind IN ('r', 'p') AND NOT relispartition
  ORDER BY c.oid`;

/** Errors by which Postgres refuses a random statement: bad data, a constraint, a name in use, a lock. */
const REFUSED = /^(0A|22|23|2B|42|54|55)(?!601)/;

/** Postgres 14 refuses to retype a generated column's input with the code of a syntax error, or of an internal one. */
const MISCODED = /used by a generated column|unexpected object depending on column: column /;

const isRefusal = ({ code, message }) => REFUSED.test(code) || MISCODED.test(message);

/** The application's connection. It writes down what it does. */
export class Database {
  history = [];
  inTransaction = false;
  #client;

  static async connect(url) {
    const database = new Database();
    await database.reconnect(url);
    return database;
  }

  /** A session that ends reports all that it has changed to Postgres's counters. */
  async reconnect(url) {
    await this.#client?.end();
    this.#client = new pg.Client({ connectionString: url });
    await this.#client.connect();
    await this.query("SET TimeZone = 'UTC'; SET lock_timeout = '100ms'; SET jit = off; SET search_path = public, away");
  }

  async query(sql) {
    return (await this.#client.query(sql)).rows;
  }

  async version() {
    return Number((await this.query("SHOW server_version_num"))[0].server_version_num);
  }

  tables() {
    return this.query(TABLES);
  }

  async run(sql) {
    await this.query(sql);
    this.history.push(`${sql};`);
  }

  /** Returns whether Postgres accepted the statements. If not, none of them has any effect. */
  async attempt(sql) {
    if (this.inTransaction) await this.query("SAVEPOINT attempt");
    try {
      await this.run(sql);
      return true;
    } catch (error) {
      if (!isRefusal(error)) throw new Error(`${error.message}: ${sql}`, { cause: error });
      if (this.inTransaction) await this.query("ROLLBACK TO attempt");
      return false;
    }
  }

  close() {
    return this.#client.end();
  }
}
