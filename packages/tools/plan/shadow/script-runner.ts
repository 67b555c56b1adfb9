import pg from "pg";
import { postgresError } from "../../../postgres/connection/errors.ts";
import type { Statement } from "../statements.ts";

/** Postgres's answer to a statement that it refuses. */
export interface Refusal {
  sqlState: string;
  message: string;
}

const OPENS = /^(BEGIN|START TRANSACTION)\b/;
const ENDS = /^(COMMIT|END|ABORT|ROLLBACK(?!( WORK| TRANSACTION)? TO))\b/;
/** A savepoint around one of these would undo it. */
const STEERS = /^(SAVEPOINT|RELEASE|ROLLBACK|SET TRANSACTION)\b/;
const NEW_LABEL = "55P04";
/** It cannot run in a transaction, commits by itself, or uses an enum label that is not committed yet. */
const WANTS_NO_TRANSACTION = new Set(["25001", "2D000", NEW_LABEL]);
/** A foreign key that fails for want of rows must fail its own statement. At the commit it would undo them all. */
const CHECK_AT_ONCE = "SET CONSTRAINTS ALL IMMEDIATE";

/**
 * Runs a script as migration tools do: in one transaction, unless it has its own. Tools differ in what they do about
 * a statement that cannot run in one, so all that came before it is committed, and it runs alone.
 */
export class ScriptRunner {
  readonly #client: pg.Client;
  #transaction: "none" | "ours" | "the script's" = "none";
  /** Called when others can see all that has run so far. */
  onCommit: () => Promise<void> = async () => {};
  /** Called when a statement could run only because a new enum label was committed first. */
  onNewLabel: () => void = () => {};

  constructor(client: pg.Client) {
    this.#client = client;
  }

  /** After a refusal, the script can go on as if the statement had not been there. */
  async run({ sql, head }: Statement): Promise<Refusal | undefined> {
    if (ENDS.test(head)) return this.commit(sql);
    if (OPENS.test(head)) {
      const refusal = this.#transaction === "ours" ? await this.commit() : undefined;
      this.#transaction = "the script's";
      return refusal ?? this.alone(sql);
    }
    if (this.#transaction === "none") await this.alone("BEGIN");
    if (this.#transaction === "none") this.#transaction = "ours";
    if (STEERS.test(head)) return this.alone(sql);

    await this.alone(`${CHECK_AT_ONCE}; SAVEPOINT walhouse_plan`);
    const refusal = await this.alone(sql);
    await this.alone(`${refusal ? "ROLLBACK TO walhouse_plan; " : ""}RELEASE walhouse_plan`);
    if (this.#transaction !== "ours" || !WANTS_NO_TRANSACTION.has(refusal?.sqlState ?? "")) return refusal;
    if (refusal?.sqlState === NEW_LABEL) this.onNewLabel();
    return (await this.commit()) ?? this.alone(sql);
  }

  async commit(sql = "COMMIT"): Promise<Refusal | undefined> {
    this.#transaction = "none";
    const refusal = await this.alone(sql);
    await this.onCommit();
    return refusal;
  }

  /** The shadow holds no row of the source, so its errors can be shown whole. */
  async alone(sql: string): Promise<Refusal | undefined> {
    try {
      await this.#client.query(sql);
      return undefined;
    } catch (error) {
      const sqlState = error instanceof pg.DatabaseError && error.severity === "ERROR" ? error.code : undefined;
      if (!sqlState) throw postgresError(error);
      const { message, detail } = error as pg.DatabaseError;
      return { sqlState, message: detail ? `${message}. ${detail}` : message };
    }
  }
}
