// What the commands that also work before `setup` read of a pipe's state.
import type { SourceTable } from "../../core/catalog/catalog.ts";
import type { Replica } from "../../core/table/replica.ts";
import { allEntries } from "../../stores/document.ts";
import type { Runtime } from "../runtime.ts";
import { unlessNotSetUp } from "./control.ts";

/** What the pipe has seen so far: the settings follow renames by it, and no script may publish whole what was filtered. */
export async function savedCatalog({ state }: Runtime): Promise<{ entries: SourceTable[]; filtered: string[] }> {
  const saved = await unlessNotSetUp(() => state.poller.read(allEntries), undefined);
  return { entries: [...(saved?.entries.values() ?? [])], filtered: saved?.overview?.filtered ?? [] };
}

export const savedReplicas = ({ state }: Runtime): Promise<Replica[]> =>
  unlessNotSetUp(async () => [...(await state.sync.read(allEntries)).entries.values()], []);
