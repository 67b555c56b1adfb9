// Runs statements on the shadow as the migrator, in the transactions that a migration tool would give them.
import pg from "pg";
import { postgresError } from "../../../postgres/connection/errors.ts";
import type { Statement } from "../statements.ts";
import { DENIED, type Gaps, type Refusal } from "./gaps.ts";
import { administratorMayRun, inPlaceOf, roleAtFault, runAsAdministrator } from "./migrator.ts";

const OPENS = /^(BEGIN|START TRANSACTION)\b/;
const ENDS = /^(COMMIT|END|ABORT|ROLLBACK(?!( WORK| TRANSACTION)? TO))\b/;
/** A savepoint around one of these would undo it. */
const STEERS = /^(SAVEPOINT|RELEASE|ROLLBACK|SET TRANSACTION)\b/;
const NEW_LABEL = "55P04";
/** It cannot run in a transaction, commits by itself, or uses an enum label that is not committed yet. */
const WANTS_NO_TRANSACTION = new Set(["25001", "2D000", NEW_LABEL]);
/** A foreign key that fails for want of rows must fail its own statement. At the commit it would undo them all. */
const CHECK_AT_ONCE = "SET CONSTRAINTS ALL IMMEDIATE";

const SYNTAX_ERROR = "42601";

/** The shadow holds no row of the source, so its errors can be shown whole. */
async function refusalOf(work: Promise<unknown>): Promise<Refusal | undefined> {
  try {
    await work;
    return undefined;
  } catch (error) {
    const sqlState = error instanceof pg.DatabaseError && error.severity === "ERROR" ? error.code : undefined;
    if (!sqlState) throw postgresError(error);
    const { message, detail } = error as pg.DatabaseError;
    return { sqlState, message: detail ? `${message}. ${detail}` : message };
  }
}

export type ShadowClients = Record<"migrator" | "administrator", pg.Client>;

/**
 * Runs a script as migration tools do: in one transaction, unless it has its own. Tools differ in what they do about
 * a statement that cannot run in one, so all that came before it is committed, and it runs alone.
 */
export class ScriptRunner {
  readonly #connections: ShadowClients;
  readonly #gaps: Gaps;
  #transaction: "none" | "ours" | "the script's" = "none";
  /** Called when others can see all that has run so far. */
  onCommit: () => Promise<void> = async () => {};
  /** Called when a statement could run only because a new enum label was committed first. */
  onNewLabel: () => void = () => {};

  constructor(connections: ShadowClients, gaps: Gaps) {
    this.#connections = connections;
    this.#gaps = gaps;
  }

  /** After a refusal, the script can go on as if the statement had not been there. */
  run(statement: Statement): Promise<Refusal | undefined> {
    return this.#withRights(statement, (attempt) => this.#inTransaction(attempt));
  }

  /** For a dump, whose statements each commit. */
  runAlone(statement: Statement): Promise<Refusal | undefined> {
    return this.#withRights(statement, ({ sql }) => this.#send(sql));
  }

  /** Makes up for the rights that the migrator lacks, where that is safe. */
  async #withRights(
    statement: Statement,
    attempt: (statement: Statement) => Promise<Refusal | undefined>,
  ): Promise<Refusal | undefined> {
    const refusal = await attempt(statement);
    if (!refusal) return undefined;
    const role = roleAtFault(refusal.message);
    if (role === undefined)
      return refusal.sqlState === DENIED && administratorMayRun(statement) ? this.#handOver(statement) : refusal;
    const isMisspelled = refusal.sqlState !== DENIED && !this.#gaps.has(role);
    const sql = inPlaceOf(role, statement.sql);
    if (isMisspelled || sql === statement.sql) return refusal;
    const again = await this.#withRights({ ...statement, sql }, attempt);
    // The name stood for something else too.
    return again?.sqlState === SYNTAX_ERROR ? refusal : again;
  }

  /** The administrator's session can see what came before only once it is committed. The source would not commit here. */
  async #handOver(statement: Statement): Promise<Refusal | undefined> {
    const { migrator, administrator } = this.#connections;
    const { rows } = await migrator.query(
      `SELECT session_user AS user, current_setting('search_path') AS "searchPath"`,
    );
    const early = this.#transaction === "none" ? undefined : await this.#send("COMMIT AND CHAIN");
    return early ?? refusalOf(runAsAdministrator(administrator, statement, rows[0]));
  }

  async #inTransaction({ sql, head }: Statement): Promise<Refusal | undefined> {
    if (ENDS.test(head)) return this.#commit(sql);
    if (OPENS.test(head)) {
      const refusal = this.#transaction === "ours" ? await this.#commit() : undefined;
      this.#transaction = "the script's";
      return refusal ?? this.#send(sql);
    }
    if (this.#transaction === "none") await this.#send("BEGIN");
    if (this.#transaction === "none") this.#transaction = "ours";
    if (STEERS.test(head)) return this.#send(sql);

    await this.#send(`${CHECK_AT_ONCE}; SAVEPOINT walhouse_plan`);
    const refusal = await this.#send(sql);
    await this.#send(`${refusal ? "ROLLBACK TO walhouse_plan; " : ""}RELEASE walhouse_plan`);
    if (this.#transaction !== "ours" || !WANTS_NO_TRANSACTION.has(refusal?.sqlState ?? "")) return refusal;
    if (refusal?.sqlState === NEW_LABEL) this.onNewLabel();
    return (await this.#commit()) ?? this.#send(sql);
  }

  async #commit(sql = "COMMIT"): Promise<Refusal | undefined> {
    this.#transaction = "none";
    const refusal = await this.#send(sql);
    await this.onCommit();
    return refusal;
  }

  #send(sql: string): Promise<Refusal | undefined> {
    return refusalOf(this.#connections.migrator.query(sql));
  }
}
