import { runHistory } from "../test/integration/differential/history.ts";
import { runSeeds } from "./seeds.ts";

await runSeeds("differential", runHistory, (count, played) => played < count);
