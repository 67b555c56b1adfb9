import { expect, test } from "vitest";
import { appendMode } from "../../packages/modes/append/append.ts";
import { keyedMode } from "../../packages/modes/keyed/keyed.ts";
import { reloadMode } from "../../packages/modes/reload/reload.ts";
import { chooseRoute } from "../../packages/postgres/catalog/route.ts";
import { contextOf } from "./support/fixtures.ts";

const ROOT = { oid: 1, schema: "public", name: "t", kind: "r" };
const KEYED = { root: ROOT, owned: true, namedInFull: false, key: { columns: [1] } };
const NO_KEY = { ...KEYED, key: { reason: "no key" } };
const UNLOGGED = { ...KEYED, unpublishable: { reason: "unlogged", fix: "SET LOGGED" } };
const NAMED_UNLOGGED = { ...UNLOGGED, namedInFull: true };
const NAMED_VIEW = {
  ...NO_KEY,
  namedInFull: true,
  unpublishable: { reason: "a view", fix: "deselect", notATable: true },
};

const OPERATIONS = { main: "insert, update, delete, truncate", appends: "insert, truncate" };
const publication = (kind, member, more = {}) => ({
  [kind]: {
    name: kind,
    owned: true,
    operations: OPERATIONS[kind],
    members: new Map(member ? [[1, { listed: true, filtered: false, ...member }]] : []),
    ...more,
  },
});
const EMPTY = { ...publication("main"), ...publication("appends") };
const APPENDED = { ...EMPTY, ...publication("appends", {}) };

/** The publication that it asks for, or why the table is left out, or "-" if it leaves the table to the next mode. */
const describe = (claim) => claim?.through ?? claim?.reason ?? "-";

// Each row gives what the reload, append and keyed modes claim, and the mode that gets the table.
test.for([
  ["a key", KEYED, EMPTY, "replicate", ["-", "-", "main"], "key"],
  ["no key", NO_KEY, EMPTY, "replicate", ["-", "appends", "no key"], "append"],
  ["no key, under skip", NO_KEY, EMPTY, "skip", ["-", "-", "no key"], undefined],
  [
    "no key, and no publication for it yet",
    NO_KEY,
    publication("main"),
    "replicate",
    ["-", "appends", "no key"],
    "append",
  ],
  ["a key that it has lost", NO_KEY, publication("main", {}), "replicate", ["-", "appends", "no key"], "append"],
  [
    "no key, and a filter",
    NO_KEY,
    publication("main", { filtered: true }),
    "replicate",
    ["-", "main", "no key"],
    "append",
  ],
  [
    "no key, in a publication of all tables",
    NO_KEY,
    publication("main", { listed: false }),
    "replicate",
    ["-", "main", "no key"],
    "append",
  ],
  [
    "no key, in another role's publication",
    NO_KEY,
    publication("main", {}, { owned: false }),
    "replicate",
    ["-", "main", "no key"],
    "append",
  ],
  [
    "no key, and a publication that takes updates",
    NO_KEY,
    publication("appends", undefined, { operations: OPERATIONS.main }),
    "replicate",
    ["-", expect.stringContaining("nothing else"), "no key"],
    undefined,
  ],
  ["a key that it has gained", KEYED, APPENDED, "replicate", ["-", "-", "main"], "key"],
  [
    "a new key that only its owner can publish",
    { ...KEYED, owned: false },
    APPENDED,
    "replicate",
    ["-", "appends", "main"],
    "append",
  ],
  ["no WAL, matched by a pattern", UNLOGGED, EMPTY, "replicate", ["-", "-", "unlogged"], undefined],
  ["no WAL, named in full", NAMED_UNLOGGED, EMPTY, "replicate", ["none", "-", "unlogged"], "reload"],
  ["no WAL, under skip", NAMED_UNLOGGED, EMPTY, "skip", ["-", "-", "unlogged"], undefined],
  ["the rows of a materialized view", NAMED_VIEW, EMPTY, "replicate", ["none", "-", "a view"], "reload"],
])("the claims on a table with %s", ([, table, publications, keyless, claims, mode]) => {
  const context = contextOf({ keyless });
  expect(
    [reloadMode, appendMode, keyedMode].map((each) => describe(each.claim(table, publications, context.settings))),
  ).toEqual(claims);
  expect(chooseRoute(table, [ROOT], publications, context).mode).toBe(mode);
});

test.for([
  ["an unlogged table", NAMED_UNLOGGED, { reason: "unlogged", fix: "SET LOGGED" }],
  ["a materialized view", NAMED_VIEW, { reason: "a view" }],
])("%s is told why it is reloaded, and any way to have it streamed", ([, table, drawback]) => {
  expect(reloadMode.claim(table, EMPTY, contextOf({ keyless: "replicate" }).settings).drawback).toEqual(drawback);
});

test.for([
  ["a foreign partition", [{ ...ROOT, kind: "f" }], EMPTY, /foreign table/],
  [
    "a filter in only one of two publications",
    [ROOT],
    { ...APPENDED, ...publication("main", { filtered: true }) },
    /both/,
  ],
])("no mode gets a table with %s", ([, partitions, publications, reason]) => {
  expect(chooseRoute(KEYED, partitions, publications, contextOf()).reason).toMatch(reason);
});
