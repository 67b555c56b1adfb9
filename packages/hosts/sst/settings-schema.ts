import { writeFileSync } from "node:fs";
import * as z from "zod/mini";
import { settingsSchema } from "../../settings/schema.ts";

export const SCHEMA_FILE = new URL("../../../walhouse.schema.json", import.meta.url);

/** Of the input, where a setting with a default is optional; in draft 7, which every editor reads. */
export function renderSchema(): string {
  const schema = z.toJSONSchema(settingsSchema, { io: "input", target: "draft-7" });
  return `${JSON.stringify({ title: "walhouse settings", ...schema }, null, 2)}\n`;
}

if (import.meta.main) writeFileSync(SCHEMA_FILE, renderSchema());
