import { runHistory } from "../test/integration/differential/history.ts";
import { tally } from "../test/integration/differential/moments.ts";
import { runSeeds } from "./seeds.ts";

const keepsHistory = process.argv.includes("--history");

await runSeeds(
  "differential",
  (env, seed, pipeLogin) => runHistory(env, seed, { pipeLogin, keepsHistory }),
  (count, played) => played < count,
);
if (keepsHistory) console.log(`Moments: ${tally.answered} answered as Postgres had, ${tally.refused} refused`);
