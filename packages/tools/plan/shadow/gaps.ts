// The shadow lacks the source's rows, roles and ways out, and all that the migrator may not make. A statement that fails
// for one of those reasons may well pass on the source, so it must not be reported as one that Postgres would refuse.
import { WalhouseError } from "../../../common/errors.ts";
import type { Statement } from "../statements.ts";

/** Postgres's answer to a statement that it refuses. */
export interface Refusal {
  sqlState: string;
  message: string;
}

export const DENIED = "42501";
const NO_SUCH_DATABASE = "3D000";
/** A foreign key, or a subquery that finds nothing, may fail on empty tables alone. */
const FOR_WANT_OF_ROWS = ["23502", "23503", "P0002"];

/** The last part of the name in `type "s.t" does not exist` or `function s.f(integer) does not exist`. */
function missingName(message: string): string | undefined {
  if (!/does not exist|^could not find/.test(message)) return undefined;
  const [, quoted, called] = /"([^"]+)"|([^ (]+)\(/.exec(message) ?? [];
  return (quoted ?? called)?.split(".").at(-1);
}

export class Gaps {
  /** By the name of something that the shadow lacks, the words for what it is. */
  readonly #names = new Map<string, string>();

  add(names: string[], what: string): void {
    for (const name of names) if (!this.has(name)) this.#names.set(name.toLowerCase(), what);
  }

  has(name: string): boolean {
    return this.#names.has(name.toLowerCase());
  }

  /** For a statement that did not run. What it creates is named ahead of any bracket, or anywhere in a block of code. */
  addMadeBy({ sql, head }: Statement, place: string): void {
    const naming = head.startsWith("DO ") ? sql : head.startsWith("CREATE ") ? (sql.split(/[($]/)[0] ?? "") : "";
    this.add(naming.match(/(?<=")[^".\s][^"]*(?=")|[\p{L}\w]+/gu) ?? [], `what ${place} would make`);
  }

  /** What the shadow lacks, if that may be why it refuses a statement. */
  explain({ head }: Statement, { sqlState, message }: Refusal): string | undefined {
    if (/^(INSERT|UPDATE|MERGE|WITH|DO|CALL|SELECT)\b/.test(head) && FOR_WANT_OF_ROWS.includes(sqlState))
      return "the source's rows";
    if (sqlState === DENIED) return "the right to act outside its own tables";
    if (sqlState === NO_SUCH_DATABASE || /^(tablespace|subscription) .* does not exist/.test(message))
      return "the rest of the source's server";
    if (/^user mapping|^foreign-data wrapper .* has no handler/.test(message))
      return "the source's ways to other servers";
    return this.#names.get(missingName(message)?.toLowerCase() ?? "");
  }
}

export const extensionOf = (sql: string): string | undefined =>
  /^CREATE\s+EXTENSION\s+(?:IF\s+NOT\s+EXISTS\s+)?"?([\w-]+)/i.exec(sql)?.[1];

export const missingExtension = (name: string, cause: string): WalhouseError =>
  new WalhouseError(
    "SHADOW_UNFIT",
    `The shadow database cannot have the extension ${name} (${cause.split(". ")[0]}). Install it for the local PostgreSQL, or lend a database that can`,
  );
