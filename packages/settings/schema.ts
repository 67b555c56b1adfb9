import * as z from "zod/mini";
import { WalhouseError } from "../common/errors.ts";

const text = z.string("must be text").check(z.minLength(1, "must not be empty"));
const list = z.array(text, 'must be a list of names, such as ["a", "b"]');
const oneOf = <const T extends readonly [string, ...string[]]>(...values: T) =>
  z._default(z.enum(values, `must be ${values.map((value) => `"${value}"`).join(" or ")}`), values[0] as never);
const wholeBetween = (min: number, max: number) => {
  const rule = `must be a whole number from ${min} to ${max}`;
  return z.int(rule).check(z.minimum(min, rule), z.maximum(max, rule));
};
const whole = (max: number, standard: number) => z._default(wholeBetween(1, max), standard);
const SECONDS = "must be a number of seconds from 0.1 to 86400";
const interval = z.optional(z.number(SECONDS).check(z.minimum(0.1, SECONDS), z.maximum(86_400, SECONDS)));
const SHARE = "must be a number from 0 to 0.5";
const described = <T extends z.ZodMiniType>(schema: T, description: string): T => schema.check(z.describe(description));

const template = (...placeholders: string[]) =>
  text.check(
    z.superRefine((value, context) => {
      const unknown = value.match(/\{[^{}]*\}|[{}]/g)?.find((found) => !placeholders.includes(found));
      const message = `has the unknown placeholder ${unknown}; it may hold ${placeholders.join(" and ")}`;
      if (unknown) context.addIssue({ code: "custom", message, input: value });
    }),
  );

const overrideSchema = z.strictObject({
  target: described(
    z.optional(template("{schema}", "{table}")),
    "The table's name in ClickHouse. It may hold {schema} and {table}.",
  ),
  union: described(
    z.optional(template("{table}")),
    "The name of a view over all the tables that this entry matches. With {table}, each name of a table gets its own.",
  ),
  exclude: described(z.optional(list), "Columns that reach neither the queue nor ClickHouse."),
  include: described(z.optional(list), "If given, only these columns are replicated."),
  hash: described(z.optional(list), "Columns to replace with their HMAC-SHA256 under WALHOUSE_HASH_KEY."),
  types: described(z.optional(z.record(text, text)), "ClickHouse types by column name."),
  orderBy: described(z.optional(list), "The sort key. Key columns that it lacks are appended."),
  partitionBy: described(z.optional(text), "A ClickHouse expression over the table's columns."),
  droppedPartitions: described(
    z.optional(z.enum(["keep", "delete"], 'must be "keep" or "delete"')),
    "What becomes of the rows of a partition that is dropped, detached or truncated. They are kept by default.",
  ),
  history: described(
    z.optional(z.boolean("must be true or false")),
    "Keep every change in NAME__history, and let NAME__at(time = …) read the table as it stood.",
  ),
});

export const settingsSchema = z.strictObject(
  {
    $schema: z.optional(text),
    name: described(
      z._default(text.check(z.regex(/^[a-z][a-z0-9_]{0,39}$/, "must be 1 to 40 of a-z, 0-9 and _")), "walhouse"),
      "Names the publication, the state and the slot (walhouse_NAME).",
    ),
    tables: described(
      z._default(list.check(z.minLength(1, "must name at least one table")), ["public.*"]),
      "Names or patterns, such as public.orders or sales.*. One that starts with ! leaves tables out.",
    ),
    syncInterval: described(interval, "A batch ends after this many seconds: 60 on Lambda, 5 under `walhouse run`."),
    pollInterval: described(
      interval,
      "Seconds between looks at the slot, and never more than syncInterval: 10 on Lambda, 1 under `walhouse run`.",
    ),
    copyConnections: described(whole(100, 3), "Postgres connections for copies, each in an invocation of its own."),
    batchSize: described(whole(100_000_000, 100_000), "A batch ends at this many changes."),
    defaults: described(oneOf("all", "clickpipes"), "Which stored defaults become ClickHouse defaults."),
    refresh: described(oneOf("auto", "manual"), "Whether a needed refresh starts by itself."),
    truncate: described(oneOf("apply", "ignore"), "What TRUNCATE does in ClickHouse."),
    keyless: described(oneOf("replicate", "skip"), "Whether tables with no key are replicated or left out."),
    audit: described(
      z._default(z.number(SHARE).check(z.minimum(0, SHARE), z.maximum(0.5, SHARE)), 0.02),
      "The share of time that the audit may spend comparing tables. 0 turns it off.",
    ),
    statusTable: described(z.optional(text), "A ClickHouse table in which to keep each table's state and freshness."),
    metadataPrefix: described(
      z._default(z.string("must be text").check(z.regex(/^\w{0,40}$/, "must be letters, digits and _")), ""),
      "Goes before _version, _is_deleted, _synced_at and _row_id.",
    ),
    overrides: described(
      z._default(z.record(text, overrideSchema), {}),
      "Settings per table, by its Postgres name or a pattern.",
    ),
    tls: described(
      z._default(z.strictObject({ postgresCa: z.optional(text), clickhouseCa: z.optional(text) }), {}),
      "Paths of PEM files with custom CAs, relative to this file.",
    ),
    aws: described(
      z._default(
        z.strictObject({
          alarmEmail: described(z.optional(text), "An address to subscribe to the alarms."),
          memoryMb: described(
            z.optional(wholeBetween(512, 10_240)),
            "The memory of the poller, batch-sync and copy functions. Without it, they have 1024, 2048 and 2048.",
          ),
          vpc: described(z.optional(z.strictObject({ subnets: list, securityGroups: list })), "An existing VPC."),
        }),
        {},
      ),
      "Read by `sst deploy` alone.",
    ),
  },
  "must be a JSON object",
);

export type Settings = z.output<typeof settingsSchema>;
export type SettingsInput = z.input<typeof settingsSchema>;
export type Override = z.output<typeof overrideSchema>;

function describeIssue(issue: z.core.$ZodIssue): string {
  const path = issue.path.map(String);
  if (issue.code !== "unrecognized_keys") {
    const rule = issue.message === "Invalid input" ? "must be an object" : issue.message;
    return `${path.length > 0 ? `"${path.join(".")}"` : "it"} ${rule}`;
  }
  const known = path.length === 0 ? settingsSchema.shape : path[0] === "overrides" ? overrideSchema.shape : undefined;
  const names = issue.keys.map((key) => `"${[...path, key].join(".")}"`).join(", ");
  return `${names} is not a setting${known ? ` (known here: ${Object.keys(known).join(", ")})` : ""}`;
}

/** `origin` names where the value came from, for the message. */
export function parseSettings(value: unknown, origin = "settings"): Settings {
  const result = settingsSchema.safeParse(value);
  if (result.success) return result.data;
  throw new WalhouseError("SETTINGS_INVALID", `${origin}: ${result.error.issues.map(describeIssue).join("; ")}`);
}
