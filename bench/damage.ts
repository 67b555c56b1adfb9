import { runDamage } from "../test/faults/support/damage.ts";
import { runSeeds } from "./seeds.ts";

await runSeeds("damage", runDamage, (count, played) => played < count);
