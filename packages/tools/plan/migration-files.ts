import fs from "node:fs";
import path from "node:path";
import { WalhouseError } from "../../common/errors.ts";

export interface Migration {
  /** For messages: a file's path, say. */
  name: string;
  sql: string;
}

const LARGEST_BYTES = 64 * 1024 * 1024;

const refuse = (message: string): WalhouseError => new WalhouseError("MIGRATION_UNREADABLE", message);

/** A command that fails in a pipeline leaves its reader with no input, and a plan of that would pass. */
export function requireInput(migrations: Migration[]): void {
  if (migrations.every(({ sql }) => sql.trim() === "")) throw refuse("There is nothing to plan: the input is empty");
}

function decodeMigration(name: string, bytes: Uint8Array): Migration {
  if (bytes.includes(0)) throw refuse(`${name} is not text in UTF-8; it may be UTF-16`);
  try {
    return { name, sql: new TextDecoder("utf-8", { fatal: true }).decode(bytes) };
  } catch {
    throw refuse(`${name} is not text in UTF-8`);
  }
}

/** Reads a stream, such as standard input, and stops at the limit. */
export async function readMigration(name: string, stream: AsyncIterable<Buffer>): Promise<Migration> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of stream) {
    length += chunk.length;
    if (length > LARGEST_BYTES) throw refuse(`${name} is over ${LARGEST_BYTES / 2 ** 20} MiB`);
    chunks.push(chunk);
  }
  return decodeMigration(name, Buffer.concat(chunks));
}

const byNumbers = new Intl.Collator("en", { numeric: true });
const FLYWAY = /^(?:V([\d._]+?)|R)__/;
const UNDO = /^U[\d._]+__|(^|\.)down\.sql$/;
const CALLBACK = /^(before|after)[A-Z]/;

/** `scale_down.sql` may be a migration like any other, unless there is a `scale_up.sql` too. */
const undoes = (file: string, all: Set<string>): boolean =>
  UNDO.test(path.basename(file)) || (file.endsWith("_down.sql") && all.has(file.replace(/down\.sql$/, "up.sql")));

/**
 * Flyway runs V2 before V10, which a shell's pattern does not, then its repeatable migrations, and its callbacks around
 * them all. A pattern also takes in the files that undo others, which are left out unless there is nothing else.
 */
export function inToolOrder(all: string[]): string[] {
  const named = new Set(all);
  const forward = all.filter((file) => !undoes(file, named));
  const files = forward.length > 0 ? forward : all;
  if (!files.map((file) => path.basename(file)).every((name) => FLYWAY.test(name) || CALLBACK.test(name))) return files;
  const key = (file: string): string => {
    const name = path.basename(file);
    if (CALLBACK.test(name)) return name.startsWith("before") ? "a" : "d";
    const version = FLYWAY.exec(name)?.[1];
    return version ? `b${version.replaceAll("_", ".")}` : `c${name}`;
  };
  return files.toSorted((a, b) => byNumbers.compare(key(a), key(b)));
}

function filesIn(place: string): string[] {
  const stats = fs.statSync(place, { throwIfNoEntry: false });
  if (!stats) throw refuse(`There is no file ${place}`);
  if (!stats.isDirectory()) return [place];
  const names = fs.globSync("**/*.sql", { cwd: place });
  if (names.length === 0) throw refuse(`The folder ${place} has no .sql file`);
  return names.sort(byNumbers.compare).map((name) => path.join(place, name));
}

/** A folder stands for the SQL files in it, at any depth, by name. */
export async function readMigrationFiles(places: string[]): Promise<Migration[]> {
  const migrations: Migration[] = [];
  for (const file of inToolOrder(places.flatMap(filesIn))) {
    const migration = await readMigration(file, fs.createReadStream(file)).catch((error: Error) => {
      throw error instanceof WalhouseError ? error : refuse(`${file} cannot be read: ${error.message}`);
    });
    migrations.push(migration);
  }
  return migrations;
}
