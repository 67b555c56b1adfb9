import { expect, test } from "vitest";
import { sensitivityOf } from "../../packages/features/withholding/sensitive-names.ts";
import { suggestSettings } from "../../packages/tools/init/suggest.ts";

const table = (schema, name, columns = ["id"]) => ({
  schema,
  name,
  columns: columns.map((column, place) => ({ name: column, isKey: place === 0 })),
});

const suggest = (...tables) =>
  suggestSettings({ database: "d", takenNames: [], supabase: false, tables: tables.flat() });
const tenants = (...schemas) =>
  schemas.flatMap((schema) => [table(schema, "projects", ["id", "title"]), table(schema, "users", ["id", "email"])]);

test("init selects the application's own schemas, under a name that is free", () => {
  const { settings, notes } = suggestSettings({
    database: "9 Shop",
    takenNames: ["walhouse"],
    supabase: true,
    tables: [
      table("auth", "users"),
      table("public", "users", ["_version", "password_hash"]),
      table("public", "_prisma_migrations"),
      table("my.schema", "small"),
    ],
  });
  expect(settings).toEqual({
    name: "db_9_shop",
    tables: ['"my.schema".*', "public.*", "!public._prisma_migrations"],
    keyless: "replicate",
    metadataPrefix: "_walhouse",
  });
  expect(notes.at(-1)).toMatch(/secrets.*public.users.password_hash/);
});

test.each([
  [
    "hash",
    ["email", "billingEmail", "EmailAddress", "phone_number", "ip_address", "last_sign_in_ip", "IPAddress", "iban"],
  ],
  ["exclude", ["first_name", "lastName", "address_line_2", "date_of_birth", "zip", "api_key", "user_ssn", "name"]],
  [undefined, ["id", "email_sent_at", "address_id", "membership", "tooltip", "file_name", "flat", "unzip", "emailed"]],
  [undefined, ["password_changed_at", "tokenCount"]],
])("the advice is %s for %j", (advice, names) => {
  expect(names.filter((name) => sensitivityOf("app_users", { name })?.advice !== advice)).toEqual([]);
});

test("a flag, and the name of a thing, are not personal", () => {
  expect(sensitivityOf("users", { name: "has_email", type: "boolean" })).toBeUndefined();
  expect(sensitivityOf("projects", { name: "name" })).toBeUndefined();
});

test("personal columns are proposed once for all tenants, and never a key", () => {
  const { settings, notes, proposedOverrides } = suggest(
    tenants("tenant_a", "tenant_b"),
    table("public", "people", ["email", "name", "phone", "token"]),
  );
  expect(settings.overrides).toEqual({ "tenant_*.*": { union: "{table}" } });
  expect(proposedOverrides).toEqual({
    "tenant_*.*": { union: "{table}" },
    "tenant_*.users": { hash: ["email"] },
    "public.people": { exclude: ["name", "token"], hash: ["phone"] },
  });
  expect(notes.slice(-2)).toEqual([
    expect.stringMatching(/personal data.*: tenant_\*.users.email, public.people.name, public.people.phone.$/),
    expect.stringMatching(/in a key.*: public.people.email.$/),
  ]);
});

test.each([
  ["numbered", tenants("org10", "org11"), ["org*.*"], { "org*.*": "{table}" }],
  ["with a common ending", tenants("acme_app", "zeta_app"), ["*_app.*"], { "*_app.*": "{table}" }],
  [
    "one of them migrated ahead, each with its tool's table",
    [
      ...tenants("t_1", "t_2"),
      table("t_2", "notes"),
      table("t_1", "schema_migrations"),
      table("t_2", "schema_migrations"),
    ],
    ["t_*.*", "!t_*.schema_migrations"],
    { "t_*.*": "{table}" },
  ],
  [
    "beside their templates",
    tenants("public", "template", "t_1", "t_2"),
    ["public.*", "t_*.*", "template.*"],
    { "t_*.*": "all_{table}" },
  ],
  [
    "with any names, beside other schemas",
    [...tenants("acme", "globex", "initech"), table("public", "users"), table("drizzle", "log")],
    ["*.*", "public.*", "!drizzle.*"],
    { "*.projects": "{table}" },
  ],
  ["that are only two, with unlike names", tenants("sales", "sandbox"), ["sales.*", "sandbox.*"], {}],
  ["of other shapes", [table("app_a", "x"), table("app_b", "y")], ["app_a.*", "app_b.*"], {}],
])("schemas %s", (_, tables, selection, unions) => {
  const { settings } = suggest(tables);
  expect(settings.tables).toEqual(selection);
  expect(Object.entries(settings.overrides ?? {}).map(([key, { union }]) => [key, union])).toEqual(
    Object.entries(unions),
  );
});
