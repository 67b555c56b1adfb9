import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { renderSchema, SCHEMA_FILE } from "../../packages/hosts/sst/settings-schema.ts";
import { loadSettings } from "../../packages/settings/file.ts";
import { parseSettings } from "../../packages/settings/schema.ts";

const committed = fs.readFileSync(SCHEMA_FILE, "utf8");

test("walhouse.schema.json is current", () => {
  expect(committed, "run `npm run schema`").toBe(renderSchema());
});

test("the schema requires nothing, refuses unknown keys and shows the real defaults", () => {
  const { required, additionalProperties, properties } = JSON.parse(committed);
  expect(required).toBeUndefined();
  expect(additionalProperties).toBe(false);
  const defaults = Object.entries(properties).map(([name, property]) => [name, property.default]);
  expect(Object.fromEntries(defaults)).toEqual(parseSettings({}));
});

test("walhouse.json is valid and points to the schema", () => {
  const { $schema } = loadSettings(path.resolve(import.meta.dirname, "../../walhouse.json"));
  expect($schema).toBe("./walhouse.schema.json");
});
