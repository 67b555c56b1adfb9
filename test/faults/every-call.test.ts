import { expect, test } from "vitest";
import { play } from "./support/play.ts";

const FAULTS = {
  rejected: { way: "rejected", busy: ["clickhouse"] },
  "done, but reported as a timeout": { way: "done", busy: ["clickhouse", "postgres"] },
  "done, but the connection is lost": { way: "done", busy: [] },
  // A worker that is frozen on Postgres holds a connection, so it wakes a step sooner than the others.
  "delayed past the lease": {
    way: "delayed",
    wakes: (call, stepHasPassed) => stepHasPassed || call.service === "postgres",
  },
};

let clean;

test.for(Object.entries(FAULTS))(
  "the tables stay equal when every call is %s",
  { timeout: 600_000 },
  async ([, fault]) => {
    clean ??= await play();
    const { statements, queue } = await play(fault);
    expect(queue.largestReceive).toBe(10);
    expect(queue.repeats).toBeGreaterThan(0);

    // One fault can spare the pipeline a later call. The history is played again for those.
    let missed = clean.statements.difference(statements);
    for (let replays = 0; missed.size > 0 && replays < 4; replays++)
      missed = missed.difference((await play({ ...fault, only: missed })).statements);
    expect([...missed]).toEqual([]);
  },
);
