import { count, counted } from "../../../common/units.ts";
import type { EraseReceipt } from "../../../tools/erase/erase.ts";
import type { Pipe } from "../../process/pipe.ts";
import { complain, confirmed, remark, say, sayJson } from "../terminal.ts";

const describe = ({ tables, notes }: EraseReceipt): string[] => [
  ...tables.map(({ table, keys, rows }) => {
    const places = Object.entries(rows).map(([name, stored]) => `${count(stored)} in ${name}`);
    return `${table}: ${counted(keys, "key")}; stored rows: ${places.join(", ") || "none"}`;
  }),
  ...notes,
];

/** With --json, standard output has the receipt alone. */
export async function erase(
  pipe: Pipe,
  table: string,
  options: { where: string; yes?: boolean; json?: boolean },
): Promise<void> {
  const { where, yes, json } = options;
  if (!yes) {
    for (const line of describe(await pipe.erase(table, { where, dryRun: true }))) remark(line);
    if (!(await confirmed("Erase these for good?"))) return complain("Nothing was erased. Answer yes, or pass --yes.");
  }
  const receipt = await pipe.erase(table, { where });
  if (json) return sayJson(receipt);
  for (const line of describe(receipt)) say(line);
  if (receipt.tables.every(({ rows }) => Object.values(rows).every((stored) => stored === 0))) return;
  say(
    `Erased at ${receipt.erasedAt}. Backups, and tables of your own that were fed from these, are not reached.`,
    "green",
  );
}
