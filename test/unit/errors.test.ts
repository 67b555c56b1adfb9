import fs from "node:fs";
import { expect, test } from "vitest";
import { ERRORS } from "../../packages/common/errors.ts";

test("docs/errors.md lists every code, with its policy, scope and remedy", () => {
  const listed = fs
    .readFileSync(new URL("../../docs/errors.md", import.meta.url), "utf8")
    .split("\n")
    .filter((line) => line.startsWith("| `"));
  expect(listed).toEqual(
    Object.entries(ERRORS).map(
      ([code, [policy, scope, remedy]]) => `| \`${code}\` | ${policy} | ${scope} | ${remedy} |`,
    ),
  );
});
