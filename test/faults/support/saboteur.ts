import { AsyncLocalStorage } from "node:async_hooks";
import { WalhouseError } from "../../../packages/common/errors.ts";
import { Fifo } from "./fifo.ts";
import { interceptCalls } from "./outside-calls.ts";

/** The statement without what differs from run to run, as the tables that a listing asks about do. */
const statementOf = ({ service, text }) =>
  `${service} ${text
    .replaceAll(/\b[0-9A-F]+\/[0-9A-F]+\b|[0-9a-fA-F-]{12,}|\d+/g, "#")
    .replaceAll(/\s+/g, " ")
    .replaceAll(/(?<=FROM system\.tables.*) IN \([^)]*\)/g, " IN #")
    .trim()}`;

/** The services in `busy` report an error that the pipeline may retry on the spot. The others are out of reach. */
function passingError({ service }, { busy }) {
  const kind = busy.includes(service) ? "BUSY" : "UNAVAILABLE";
  if (service === "lambda") return new WalhouseError("AWS_UNAVAILABLE", "injected");
  if (service === "postgres" || service === "clickhouse")
    return new WalhouseError(`${service.toUpperCase()}_${kind}`, "injected");
  return Object.assign(new Error("injected"), { name: "TimeoutError" });
}

/**
 * Fails each outside call the first time that it is made. A call is known by the history's step, its function, its
 * statement, and how often the invocation has made that statement. Each new invocation thus gets one call further
 * than the last, and a step ends only once all its calls have failed. `fault.only` narrows that to some statements.
 */
export class Saboteur {
  queue = new Fifo();
  step = "";
  /** The calls that were met, and their statements. */
  calls = new Set();
  statements = new Set();
  #fault;
  #invocation = new AsyncLocalStorage();

  constructor(fault) {
    this.#fault = fault;
    this.stop = interceptCalls((call, proceed) =>
      this.#around(call, async () => (call.service === "sqs" && this.queue.answer(call.request)) || proceed()),
    );
  }

  /** Resolves when `work` ends or freezes. A frozen one comes with `wake`, which lets it run to its end. */
  invoke(name, work) {
    const [frozen, thaw] = [Promise.withResolvers(), Promise.withResolvers()];
    const invocation = { name, counts: new Map(), freeze: frozen.resolve, thawed: thaw.promise };
    const ended = this.#invocation.run(invocation, work).then(
      (result) => ({ result, hit: invocation.hit }),
      (error) => ({ error, hit: invocation.hit }),
    );
    const wake = () => {
      thaw.resolve();
      return ended;
    };
    return Promise.race([ended, frozen.promise.then((hit) => ({ hit, wake }))]);
  }

  async #around(call, proceed) {
    const invocation = this.#invocation.getStore();
    if (!invocation) return proceed();
    if (invocation.frozen) return invocation.thawed.then(proceed);

    const statement = `${invocation.name}: ${statementOf(call)}`;
    invocation.counts.set(statement, (invocation.counts.get(statement) ?? 0) + 1);
    const id = `${this.step}: ${statement} (${invocation.counts.get(statement)})`;
    if (this.calls.has(id) || this.#fault?.only?.has(statement) === false) return proceed();
    this.calls.add(id);
    this.statements.add(statement);
    if (!this.#fault) return proceed();

    invocation.hit = { ...call, id };
    if (this.#fault.way === "delayed") {
      invocation.frozen = true;
      invocation.freeze(invocation.hit);
      return invocation.thawed.then(proceed);
    }
    if (this.#fault.way === "done") await proceed();
    throw passingError(call, this.#fault);
  }
}
