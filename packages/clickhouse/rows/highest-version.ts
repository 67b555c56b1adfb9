import { ORIGIN, type Position } from "../../engine/stream/position.ts";
import { metadataNames } from "../../engine/table/layout.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { quoteName, selectSql } from "../quote.ts";
import type { Target } from "../target.ts";

/** It reads the whole version column. */
export async function highestVersion(
  target: Target,
  { currentName, layout }: Pick<TargetTable, "currentName" | "layout">,
): Promise<Position> {
  const version = quoteName(metadataNames(layout.metadataPrefix).version);
  const [row] = await target.query<{ highest: string }>(
    selectSql({ highest: `toString(max(${version}))` }, quoteName(currentName)),
  );
  return BigInt(row?.highest ?? 0)
    .toString(16)
    .padStart(ORIGIN.length, "0");
}
