import { PostgresError } from "./errors.ts";
import type { Session } from "./session.ts";
import type { Source } from "./source.ts";

const LOCK_NOT_AVAILABLE = "55P03";

/** For work that locks many tables in turn. Once a wait for one has timed out, the others are not waited for. */
export class LockBudget {
  readonly #source: Source;
  #spent = false;

  constructor(source: Source) {
    this.#source = source;
  }

  session<T>(work: (session: Session) => Promise<T>): Promise<T> {
    return this.#source.yielding((session) =>
      session.with(this.#spent ? { lock_timeout: 1 } : {}, () =>
        work(session).catch((error: unknown) => {
          this.#spent ||= error instanceof PostgresError && error.state === LOCK_NOT_AVAILABLE;
          throw error;
        }),
      ),
    );
  }
}
