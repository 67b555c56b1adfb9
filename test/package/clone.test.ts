import fs from "node:fs";
import path from "node:path";
import { afterAll, expect, test } from "vitest";
import { CHECKOUT, FETCHING, openScratch, run } from "./support.ts";

const scratch = openScratch();
afterAll(() => fs.rmSync(scratch, { recursive: true }));

// The clone holds the last commit, not the work tree.
test("npm start does all the set-up in a fresh clone, which then runs its source and not its build", async () => {
  const clone = path.join(scratch, "clone");
  await run(scratch, ["git", "clone", "--quiet", CHECKOUT, clone]);
  const { stdout, stderr } = await run(clone, ["npm", "start"]);
  expect(stdout).toMatch(/ADD COLUMN/);
  expect(stderr).not.toMatch(FETCHING);

  fs.writeFileSync(path.join(clone, "packages/hosts/cli/main.ts"), 'console.log("edited")');
  expect((await run(clone, [process.execPath, "packages/hosts/cli/launcher.js"])).stdout).toBe("edited\n");
});
