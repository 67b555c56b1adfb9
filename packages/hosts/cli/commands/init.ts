import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { toProblem, WalhouseError } from "../../../common/errors.ts";
import { DEFAULT_SETTINGS_FILE } from "../../../settings/file.ts";
import type { Pipe } from "../../process/pipe.ts";
import { remark, say } from "../terminal.ts";

/** Only one that is installed beside the project can be named by a path that others have too. */
function schemaFor(file: string): string | undefined {
  const schema = fileURLToPath(import.meta.resolve("walhouse/walhouse.schema.json"));
  const relative = path.relative(path.dirname(path.resolve(file)), schema);
  return relative.startsWith("..") ? undefined : `./${relative}`;
}

/** The script alone goes to standard output, so that it can be saved or piped to psql. */
export async function init(pipe: Pipe): Promise<void> {
  const file = process.env.WALHOUSE_CONFIG || DEFAULT_SETTINGS_FILE;
  if (fs.existsSync(file)) throw new WalhouseError("SETTINGS_EXIST", `${file} already exists, and is not overwritten`);
  const { settings, notes, script } = await pipe.init();
  try {
    fs.writeFileSync(file, `${JSON.stringify({ $schema: schemaFor(file), ...settings }, null, 2)}\n`, { flag: "wx" });
  } catch (error) {
    throw new WalhouseError(
      "ENVIRONMENT_INVALID",
      `WALHOUSE_CONFIG: ${file} cannot be written: ${toProblem(error).message}`,
    );
  }
  remark(`Wrote ${file}, for ${settings.tables?.join(", ")}.`, "green");
  for (const note of notes) remark(note, "yellow");
  remark("Have a DBA run this script. Then run `walhouse check` and `walhouse setup`.\n");
  say(script);
}
