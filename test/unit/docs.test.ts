import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { RULE_IDS } from "../../packages/tools/health/rules.ts";

const ROOT = path.resolve(import.meta.dirname, "../..");
const PAGES = ["README.md", ...fs.globSync("docs/*.md", { cwd: ROOT })];

const read = (page) => fs.readFileSync(path.join(ROOT, page), "utf8");
const exists = (...parts) => fs.existsSync(path.join(ROOT, ...parts));
const found = (pattern) =>
  PAGES.flatMap((page) => [...read(page).matchAll(pattern)].map(([, text]) => ({ page, text })));

test("every path that the docs name exists, in the repository or under packages/", () => {
  const paths = found(/`((?:packages|test|bench)\/[\w./-]+|[a-z][\w/-]*\/(?:[\w.-]+\.ts)?)`/g);
  expect(paths).not.toEqual([]);
  expect(paths.filter(({ text }) => !exists(text) && !exists("packages", text))).toEqual([]);
});

const anchorsOf = (page) =>
  [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function leadsSomewhere({ page, text }) {
  const [file, anchor] = text.split("#");
  const target = file ? path.join(path.dirname(page), file) : page;
  return exists(target) && (!anchor || anchorsOf(target).includes(anchor));
}

test("every link among the docs leads to a page and a heading", () => {
  const links = found(/\]\((?!https?:)([^)]+)\)/g);
  expect(links).not.toEqual([]);
  expect(links.filter((link) => !leadsSomewhere(link))).toEqual([]);
});

test("the runbook has an entry for each health rule, and none for a rule that is gone", () => {
  const entries = read("docs/runbook.md").match(/(?<=^## )[a-z-]+$/gm);
  expect(entries.toSorted()).toEqual(RULE_IDS.toSorted());
});
