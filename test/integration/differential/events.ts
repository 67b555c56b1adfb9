// What happens to a database beside writes and migrations.
import { execFileSync } from "node:child_process";
import path from "node:path";
import { findPostgres } from "../../../packages/dev/postgres-bin.ts";
import { MARKER } from "./column-types.ts";
import { Database } from "./database.ts";
import { noteType } from "./tables.ts";
import { randomWrite } from "./writes.ts";

/** A session that writes, and then stays in its transaction. */
export class OpenTransaction {
  #session;

  async begin(url, database, random) {
    if (this.#session) return;
    this.#session = await Database.connect(url);
    await this.#session.query("BEGIN");
    this.#session.inTransaction = true;
    const sql = randomWrite(random.pick(await database.tables()), random);
    if (sql && (await this.#session.attempt(sql))) database.history.push(`-- in another session, left open: ${sql}`);
  }

  async end(database) {
    const session = this.#session;
    this.#session = undefined;
    if (!session) return;
    await session.query("COMMIT").finally(() => session.close());
    database.history.push("-- the other session commits");
  }
}

/** Every table, type and publication gets another OID, and columns close ranks. */
export async function dumpAndRestore(url, database) {
  const bin = await findPostgres();
  const dump = execFileSync(path.join(bin, "pg_dump"), [url], { maxBuffer: 2 ** 28 });
  const pipe = new URL(url).pathname.slice(1);
  const clean = `DROP SCHEMA public, away CASCADE; CREATE SCHEMA public; DROP PUBLICATION ${pipe}, "${pipe}-appends"`;
  const args = ["-qX1", "-v", "ON_ERROR_STOP=1", "-c", clean, "-f", "-", url];
  execFileSync(path.join(bin, "psql"), args, { input: dump, stdio: "pipe" });
  database.history.push("-- dump and restore");
}

/**
 * A table whose publication withholds the column `secret`, and the rows whose `id` is above 40. One of them is a secret.
 * Its column `own` keeps the other tables from passing for its twins.
 */
export const filteredTable = (publication, version) =>
  [
    "CREATE TABLE filtered (id int4 PRIMARY KEY, place int4, secret text, a text, own int4)",
    ...Object.entries({ id: "int4", place: "int4", secret: "secret", a: "text", own: "int4" }).map(([name, type]) =>
      noteType("filtered", name, type),
    ),
    `INSERT INTO filtered VALUES (100, 1, '', '${MARKER}')`,
    // An update of the key must not bring that row within the filter.
    `ALTER TABLE filtered ADD CHECK (id > 40 OR a <> '${MARKER}')`,
    `CREATE PUBLICATION ${publication} FOR TABLE filtered (id, place, a, own) WHERE (id <= 40) WITH (publish_via_partition_root${version >= 180000 ? ", publish_generated_columns = stored" : ""})`,
  ].join("; ");
