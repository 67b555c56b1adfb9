import type { TableStatus } from "../../../tools/status/table-status.ts";
import type { Pipe } from "../../process/pipe.ts";
import { complain, progressLine, say } from "../terminal.ts";
import { describeCopy } from "./status.ts";

function describeProgress(tables: TableStatus[]): string {
  const lines = tables.flatMap(({ table, state, copy, waitsFor }) => {
    if (state !== "copying" && state !== "catching-up") return [];
    return [`${table}: ${copy?.rows ? describeCopy(copy) : `waits for ${waitsFor}`}`];
  });
  return lines.length > 3 ? `${lines.length} tables left to copy` : lines.join("\n");
}

export async function sync(pipe: Pipe): Promise<void> {
  const show = progressLine();
  const { problems, waiting } = await pipe.sync({ onProgress: (tables) => show(describeProgress(tables)) });
  problems.forEach(complain);
  for (const line of waiting) say(line, "yellow");
  if (problems.length === 0) say(waiting.length > 0 ? "All else is caught up." : "Caught up.", "green");
}
