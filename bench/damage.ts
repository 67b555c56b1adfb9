import { runDamage } from "../test/integration/audit/damage.ts";
import { runSeeds } from "./seeds.ts";

await runSeeds("damage", runDamage, (count, played) => played < count);
