import { expect } from "vitest";
import { play } from "./play.ts";

export const FAULTS = Object.entries({
  rejected: { way: "rejected", busy: ["clickhouse"] },
  "done, but reported as a timeout": { way: "done", busy: ["clickhouse", "postgres"] },
  "done, but the connection is lost": { way: "done", busy: [] },
  // A worker that is frozen on Postgres holds a connection, so it wakes a step sooner than the others.
  "delayed past the lease": {
    way: "delayed",
    wakes: (call, stepHasPassed) => stepHasPassed || call.service === "postgres",
  },
});

const cleanRuns = new Map();

/** Plays a history with a fault at every call that it makes. Returns what the queue saw. */
export async function playEveryCall(history, fault) {
  if (!cleanRuns.has(history)) cleanRuns.set(history, await play(history));
  const { statements, queue } = await play(history, fault);

  // One fault can spare the pipeline a later call. The history is played again for those.
  let missed = cleanRuns.get(history).statements.difference(statements);
  for (let replays = 0; missed.size > 0 && replays < 4; replays++)
    missed = missed.difference((await play(history, { ...fault, only: missed })).statements);
  expect([...missed]).toEqual([]);
  return queue;
}
