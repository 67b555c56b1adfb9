import { setTimeout as sleep } from "node:timers/promises";
import { explain, policyOf, toProblem, WalhouseError } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { type Copies, hasRequest, setbackOf } from "../../core/state.ts";
import type { Position } from "../../core/stream/position.ts";
import type { Replica } from "../../core/table/replica.ts";
import type { PollResult } from "../poll/poll.ts";
import type { SyncResult } from "../sync/sync.ts";
import type { Host } from "./host.ts";
import { notSetUp } from "./status.ts";

/** How long errors that usually pass are waited out. */
const PATIENCE_MS = 20_000;

export interface CatchUpOptions {
  patienceMs?: number;
  onProgress?: (replicas: Replica[], copies: Copies) => void;
}

/** Runs the functions until all that was committed before it began is in ClickHouse, or held up by a known problem. */
class CatchUp {
  readonly #host: Host;
  readonly #options: CatchUpOptions;
  #target: Position | undefined;
  /** When each table had been due for its next try. A later time shows that it has had one since. */
  #tried: Map<number, number | undefined> | undefined;
  #checked = false;
  #troubleSinceMs: number | undefined;
  #copiedRows = 0;
  #background: unknown;

  constructor(host: Host, options: CatchUpOptions) {
    this.#host = host;
    this.#options = options;
    host.onError = (error) => {
      this.#background = error;
    };
  }

  async run(): Promise<string[]> {
    for (let waitMs = 10; ; waitMs = Math.min(waitMs * 2, 1000)) {
      try {
        const problems = await this.#round();
        if (problems) return problems;
      } catch (error) {
        if (policyOf(toProblem(error).code) !== "retry" || !this.#patient()) throw error;
      }
      const { copying } = (await this.#host.runtime.aws.sync.head().catch(() => undefined)) ?? {};
      await (copying
        ? Promise.race([this.#host.idle("copy").then(() => sleep(waitMs / 10)), sleep(1000, null, { ref: false })])
        : sleep(waitMs));
    }
  }

  #patient(): boolean {
    this.#troubleSinceMs ??= Date.now();
    return Date.now() - this.#troubleSinceMs < (this.#options.patienceMs ?? PATIENCE_MS);
  }

  /** A copy can take hours. One that moves on has got over its trouble, and the next gets the full patience. */
  #noteProgress(copies: Copies): void {
    const rows = Object.values(copies).reduce((sum, progress) => sum + progress.rows, 0);
    if (rows > this.#copiedRows) this.#troubleSinceMs = undefined;
    this.#copiedRows = rows;
  }

  async #state(): Promise<{ replicas: Replica[]; copies: Copies; settled: boolean; copying: boolean }> {
    const { aws } = this.#host.runtime;
    const [control, { head, body }, copy] = await Promise.all([aws.control.head(), aws.sync.read(), aws.copy.read()]);
    const arrived = head !== undefined && this.#target !== undefined && head.cursor >= this.#target;
    const settled = arrived && !head.busy && !hasRequest(control, head);
    return { replicas: body?.replicas ?? [], copies: copy.body ?? {}, settled, copying: head?.copying ?? false };
  }

  /** Returns the problems that remain, once there is nothing more to wait for. */
  async #round(): Promise<string[] | undefined> {
    const host = this.#host;
    const before = await this.#state();
    this.#tried ??= new Map(
      before.replicas.map((replica) => [replica.oid, setbackOf(replica, before.copies)?.retryAtMs]),
    );
    const retry = !this.#checked || this.#owesRetry(before.replicas, before.copies);

    const polled = await host.call<PollResult>("poller", { once: true, flush: true });
    if (polled.outcome === "torn-down") throw notSetUp(host.runtime);
    if (polled.outcome === "reached") this.#target ??= polled.position;
    const { outcome } = await host.call<SyncResult>("batch-sync", { retry });
    if (outcome === "paused") throw new WalhouseError("PIPE_PAUSED", "The pipe is paused");
    this.#checked ||= outcome === "done";

    const { replicas, copies, settled, copying } = await this.#state();
    this.#noteProgress(copies);
    const background = this.#background;
    this.#background = undefined;
    if (copying) await host.start("copy", { retry });
    if (background && !settled) throw background;
    this.#options.onProgress?.(replicas, copies);
    if (!settled || !this.#checked || this.#owesRetry(replicas, copies)) return undefined;

    const locked = (await host.runtime.aws.poller.read()).body?.leftOut.filter((entry) => entry.passing) ?? [];
    if (locked.length > 0 && this.#patient()) return undefined;
    return [
      ...locked.map(({ table, reason }) => `${table} is left out: ${reason}`),
      ...replicas.flatMap((replica) => {
        const problem = setbackOf(replica, copies)?.problem;
        return problem ? [`${qualified(replica.source)} is paused: ${explain(problem)}`] : [];
      }),
    ];
  }

  #owesRetry(replicas: Replica[], copies: Copies): boolean {
    return replicas.some((replica) => {
      const setback = setbackOf(replica, copies);
      if (!setback) return false;
      return (
        setback.retryAtMs === this.#tried?.get(replica.oid) ||
        (policyOf(setback.problem.code) === "retry" && this.#patient())
      );
    });
  }
}

/** Returns a line for each table that could not catch up. */
export const catchUp = (host: Host, options: CatchUpOptions = {}): Promise<string[]> =>
  new CatchUp(host, options).run();
