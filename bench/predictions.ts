import { checkPredictions, newTally } from "../test/integration/plan/predictions.ts";
import { runSeeds } from "./seeds.ts";

const MIGRATIONS_PER_SEED = 12;

const tally = newTally();
await runSeeds(
  "predictions",
  (stackEnv, seed) => checkPredictions(stackEnv, seed, MIGRATIONS_PER_SEED, tally),
  (count) => tally.migrations < count,
);
console.log(tally);
