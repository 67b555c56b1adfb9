import { explain, toProblem } from "../../../common/errors.ts";
import type { Pipe } from "../../process/pipe.ts";
import { say, stopSignal } from "../terminal.ts";

const REPEAT_ERROR_MS = 30_000;

/** An error that lasts comes up each second, and is shown far less often. */
export function runUntil(pipe: Pipe, stop: Promise<unknown>): Promise<void> {
  const shownAtMs = new Map<string, number>();
  const stopping = new AbortController();
  void stop.then(() => stopping.abort());
  const onError = (error: unknown): void => {
    const text = explain(toProblem(error));
    if (Date.now() - (shownAtMs.get(text) ?? 0) < REPEAT_ERROR_MS) return;
    shownAtMs.set(text, Date.now());
    say(text, "yellow");
  };
  return pipe.run({ signal: stopping.signal, onError });
}

export async function run(pipe: Pipe): Promise<void> {
  const { name, syncInterval, batchSize } = pipe.settings;
  say(`Running pipe ${name}. A batch ends after ${syncInterval} s or ${batchSize} changes. Ctrl-C stops it.`);
  await runUntil(pipe, stopSignal());
}
