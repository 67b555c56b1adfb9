// The one list of what "healthy" means. `status --check`, /healthz, the page, the webhook and Prometheus all get their
// verdict from `assess`, and the SST component makes its CloudWatch alarms from the same entries. All of it is pure.

import { quoteText } from "../../clickhouse/quote.ts";
import { type ErrorCode, type Problem, remedyOf } from "../../common/errors.ts";
import { readFix } from "../../common/finding.ts";
import type { MetricName } from "../../common/metrics.ts";
import { commandOn, printableSql } from "../../common/printable.ts";
import { bytes, counted, duration } from "../../common/units.ts";
import { describeTransaction } from "../../engine/stream/transactions.ts";
import type { Facts } from "../status/facts.ts";

/** One reason why a rule fails. */
export interface Cause {
  /** The table that it concerns, if it is one. */
  table: string | null;
  message: string;
  remedy: string;
  /** A shell command or SQL that mends it, or else that looks further. */
  command: string;
}

export interface FailingRule {
  /** Also the heading of its entry in docs/runbook.md. */
  rule: RuleId;
  title: string;
  causes: Cause[];
}

export interface Health {
  healthy: boolean;
  failing: FailingRule[];
  /** The rules that could not be judged, since what they need is out of reach. */
  unchecked: RuleId[];
}

/** What a pipe that is well stays within. */
export interface Limits {
  lagSeconds: number;
  staleSeconds: number;
  /** How long a `run` may give no sign of life. */
  heartbeatSeconds: number;
  slotBytes: number;
}

/** `run` says that it is alive this often. */
export const HEARTBEAT_MS = 2000;

/** A gap or a repair is over in a moment. Its rule fails for this long, so that someone sees it. */
const EVENT_MS = 15 * 60_000;

/** A change waits for up to one interval by design, and may then meet a run that takes its full 15 minutes. */
export const limitsOf = (syncInterval: number, maxLagSeconds?: number): Limits => ({
  lagSeconds: maxLagSeconds ?? syncInterval + 900,
  staleSeconds: maxLagSeconds ?? syncInterval + 3600,
  heartbeatSeconds: Math.min(15, Math.max((3 * HEARTBEAT_MS) / 1000, maxLagSeconds ?? Infinity)),
  slotBytes: 5 * 1024 ** 3,
});

/** How CloudWatch watches a rule on a deployed stage, where nothing runs all the time to ask. */
export interface Alarm {
  says: (limits: Limits) => string;
  /** One of walhouse's own, or SQS's age of the oldest message, or Lambda's errors of all the functions. */
  metric: MetricName | "queue-age" | "function-errors";
  statistic: "Maximum" | "Sum" | "SampleCount";
  /** It fires above this limit, which is 0 if there is none. With "silence", it fires when no value comes. */
  limit?: keyof Limits | "silence";
  /** How many five-minute periods must pass the limit. */
  periods: number;
  /** Among how many of the latest periods. Without it, they must come in a row. */
  among?: number;
}

interface Rule {
  title: string;
  /** It fails if there is any. */
  causes: (facts: Facts, limits: Limits, nowMs: number) => Cause[];
  /** It cannot be judged while there is this problem. */
  blindedBy?: "sourceProblem" | "targetProblem";
  /** Its own alarm, or the rule whose alarm fires in its place. */
  alarm: Alarm | { sharedWith: string };
}

const secondsSince = (time: string, nowMs: number): number => (nowMs - Date.parse(time)) / 1000;
const isRecent = (time: string | null, nowMs: number): boolean => time !== null && nowMs - Date.parse(time) < EVENT_MS;

const ofPipe = (message: string, remedy: string, command: string): Cause => ({ table: null, message, remedy, command });

const ofProblem = ({ code, message }: Problem, lead = ""): Cause =>
  ofPipe(`${lead}${message} [${code}]`, remedyOf(code), code === "NOT_SET_UP" ? "walhouse setup" : "walhouse check");

/** A retry does not get past these. */
const NEED_REFRESH: ErrorCode[] = ["TARGET_CHANGED", "RETAINED_ROWS_BLOCK", "KEY_UNFIT", "ROW_TOO_LARGE"];

/** A fix is SQL, or else words. */
function withFix(fix: string | null, otherwise: string): Pick<Cause, "remedy" | "command"> {
  const { sql } = readFix(fix ?? undefined);
  return sql
    ? { remedy: `Run this in Postgres. ${otherwise}`.trim(), command: printableSql(sql) }
    : { remedy: `${fix ?? "Mend that."} ${otherwise}`.trim(), command: "walhouse check" };
}

function silence({ polledAt, heartbeatAt }: Facts, limits: Limits, nowMs: number): Cause[] {
  const remedy = "Start it again, as the slot holds WAL meanwhile. On a deployed stage, read the poller's log.";
  // A poll that came well after the last heartbeat was made by `sync` or on Lambda, which keep no heartbeat.
  const isRun =
    heartbeatAt !== null && Date.parse(heartbeatAt) > Date.parse(polledAt ?? heartbeatAt) - 5 * HEARTBEAT_MS;
  const last = [heartbeatAt, polledAt]
    .filter((time) => time !== null)
    .sort()
    .at(-1);
  if (!last) return [ofPipe("The pipe is not running: nothing has polled yet", remedy, "walhouse run")];
  const seconds = secondsSince(last, nowMs);
  if (seconds <= (isRun ? limits.heartbeatSeconds : limits.lagSeconds)) return [];
  return [ofPipe(`The pipe is not running: nothing has polled for ${duration(seconds)}`, remedy, "walhouse run")];
}

function lag({ paused, lagSeconds }: Facts, limits: Limits): Cause[] {
  if (paused)
    return [ofPipe("The pipe is paused", "Changes wait on the queue until it is resumed.", "walhouse resume")];
  if (lagSeconds === null || lagSeconds <= limits.lagSeconds) return [];
  const message = `ClickHouse is ${duration(lagSeconds)} behind Postgres, and the limit is ${duration(limits.lagSeconds)}`;
  return [
    ofPipe(message, "Nothing is lost. If no other rule gives a cause, it is working off a backlog.", "walhouse sync"),
  ];
}

function slotGrowth({ slotBytes, longTransaction }: Facts, limits: Limits): Cause[] {
  if (slotBytes === null || slotBytes <= limits.slotBytes) return [];
  const message = `The slot holds ${bytes(slotBytes)} of WAL, and can fill the disk of Postgres`;
  if (!longTransaction) return [ofPipe(message, "Look at that disk's free space, and catch up.", "walhouse sync")];
  const remedy = `It stays until ${describeTransaction(longTransaction)} ends. Have its owner end it.`;
  const look = longTransaction.pid ? `pg_stat_activity WHERE pid = ${longTransaction.pid}` : "pg_prepared_xacts";
  return [ofPipe(message, remedy, `SELECT * FROM ${look};`)];
}

function gaps({ slotBytes, sourceProblem, lastGap }: Facts, _: Limits, nowMs: number): Cause[] {
  const isMissing = slotBytes === null && !sourceProblem;
  if (isMissing)
    return [
      ofPipe("The slot is missing", "The next poll makes one, and every table is copied again.", "walhouse sync"),
    ];
  if (!lastGap || !isRecent(lastGap.at, nowMs)) return [];
  const remedy = "The tables are refreshed. Compare them when the copies have ended.";
  return [ofPipe(`Changes were missed: ${lastGap.cause}`, remedy, "walhouse verify")];
}

function staleTables({ tables }: Facts, limits: Limits, nowMs: number): Cause[] {
  return tables.flatMap(({ table, state, staleSince, waitsFor }) => {
    const seconds = staleSince ? secondsSince(staleSince, nowMs) : 0;
    // No waiting makes it complete.
    if (seconds <= limits.staleSeconds && state !== "incomplete") return [];
    const message = `It has got no fresher for ${duration(seconds)}, and waits for ${waitsFor}`;
    return { table, message, remedy: "Wait for that, or remove its cause.", command: "walhouse sync" };
  });
}

/** Nothing tells an erase that was cut short from one that is under way, so it gets as long as a table may be stale. */
function unendedErasures({ tables }: Facts, limits: Limits, nowMs: number): Cause[] {
  return tables.flatMap(({ table, erasingSince }) => {
    const seconds = erasingSince ? secondsSince(erasingSince, nowMs) : 0;
    if (seconds <= limits.staleSeconds) return [];
    return {
      table,
      message: `An erase began ${duration(seconds)} ago and has not ended, so its rows may still be stored`,
      remedy: "If it was cut short, run it again. It has saved the keys, so any condition will do.",
      command: commandOn("erase --where false --yes", table),
    };
  });
}

function leftOutTables({ leftOut, tables }: Facts): Cause[] {
  const listed = new Set(leftOut.map(({ table }) => table));
  // A stopped table waits for something only if the settings still ask for it.
  const stopped = tables.filter(({ table, state, waitsFor }) => state === "stopped" && waitsFor && !listed.has(table));
  return [
    ...leftOut,
    ...stopped.map(({ table, waitsFor }) => ({ table, reason: `it waits for ${waitsFor}`, fix: null })),
  ].map(({ table, reason, fix }) => ({
    table,
    message: `It is selected, and left out: ${reason}`,
    ...withFix(fix, "If the table is not wanted, take it out of `tables`, or add it there with a leading `!`."),
  }));
}

/** The likelier causes come before their effects. */
export const RULES = {
  unreachable: {
    title: "A database is out of reach",
    causes: ({ sourceProblem, targetProblem }) =>
      [sourceProblem, targetProblem].flatMap((problem) => (problem ? ofProblem(problem) : [])),
    alarm: { sharedWith: "function-errors" },
  },
  "silent-poller": {
    title: "Not running",
    causes: silence,
    alarm: {
      says: () => "The poller has not finished a run for 15 minutes. The slot grows unwatched.",
      metric: "LagSeconds",
      statistic: "SampleCount",
      limit: "silence",
      periods: 3,
    },
  },
  "refused-writes": {
    title: "Postgres refuses writes",
    causes: ({ refusedWrites }) =>
      refusedWrites.map(({ table, reason, fix }) => ({
        table,
        message: `Postgres refuses the application's updates and deletes: ${reason}`,
        ...withFix(fix, ""),
      })),
    blindedBy: "sourceProblem",
    alarm: { sharedWith: "paused-table" },
  },
  "slot-growth": {
    title: "The slot is large",
    causes: slotGrowth,
    blindedBy: "sourceProblem",
    alarm: {
      says: ({ slotBytes }) =>
        `The slot holds more than ${bytes(slotBytes)} of WAL, and can fill the disk of Postgres.`,
      metric: "SlotBytes",
      statistic: "Maximum",
      limit: "slotBytes",
      periods: 3,
    },
  },
  "function-errors": {
    title: "A function fails",
    causes: ({ errors }) => errors.map((error) => ofProblem(error, `The last run of ${error.function} failed: `)),
    // Lambda dates an error at its invocation's start. Runs that die at the 15-minute timeout therefore mark only every
    // third period, and never the latest ones. Three such runs take 45 minutes.
    alarm: {
      says: () => "Functions have failed in three five-minute periods of the last hour.",
      metric: "function-errors",
      statistic: "Sum",
      periods: 3,
      among: 12,
    },
  },
  "paused-table": {
    title: "A table is paused",
    causes: ({ tables }) =>
      tables.flatMap(({ table, problem }) => {
        if (!problem) return [];
        const command = NEED_REFRESH.includes(problem.code) ? commandOn("refresh", table) : "walhouse sync";
        return { ...ofProblem(problem), table, command };
      }),
    alarm: {
      says: () => "A table is paused, and its retries have not helped.",
      metric: "PausedTables",
      statistic: "Maximum",
      periods: 3,
    },
  },
  "refresh-needed": {
    title: "A table needs a refresh",
    causes: ({ tables }) =>
      tables
        .filter(({ state }) => state === "needs-refresh")
        .map(({ table, refreshNeeded }) => ({
          table,
          message: `It differs from Postgres: ${refreshNeeded}`,
          remedy: "Refresh it when Postgres can bear a full read. That removes its retained rows, if it has any.",
          command: commandOn("refresh", table),
        })),
    alarm: {
      says: () => "A table differs from Postgres until someone asks for a refresh.",
      metric: "RefreshesNeeded",
      statistic: "Maximum",
      periods: 2,
    },
  },
  "left-out-table": {
    title: "A table is left out",
    causes: leftOutTables,
    alarm: {
      says: () => "A table is selected, and is not replicated.",
      metric: "LeftOutTables",
      statistic: "Maximum",
      periods: 3,
    },
  },
  "broken-view": {
    title: "A view is broken",
    causes: ({ brokenViews }) =>
      brokenViews.map(({ view, table, reason }) =>
        ofPipe(
          `View ${view}, which reads ${table}, is broken. ${reason}`,
          "Create it again in ClickHouse with the table's present columns, or drop it. This shows how it was made.",
          `SELECT create_table_query FROM system.tables WHERE ${quoteText(view)} IN (name, database || '.' || name);`,
        ),
      ),
    blindedBy: "targetProblem",
    alarm: {
      says: () => "A view or a dictionary no longer fits the table that it reads.",
      metric: "BrokenViews",
      statistic: "Maximum",
      periods: 1,
    },
  },
  gap: {
    title: "Changes were missed",
    causes: gaps,
    blindedBy: "sourceProblem",
    alarm: {
      says: () => "Changes were lost on the way, so tables must be copied again.",
      metric: "Gaps",
      statistic: "Sum",
      periods: 1,
    },
  },
  "repaired-rows": {
    title: "Rows were repaired",
    causes: ({ tables }, _, nowMs) =>
      tables
        .filter(({ repairedAt }) => isRecent(repairedAt, nowMs))
        .map(({ table, repairedRows }) => ({
          table,
          message: `It differed from Postgres, and was repaired: ${counted(repairedRows, "row")} so far`,
          remedy: "Find what changed it in ClickHouse, and build again what was derived from it.",
          command: commandOn("verify --repair", table),
        })),
    alarm: {
      says: () =>
        "Rows in ClickHouse differed from Postgres, and were repaired. The log names the table and the columns.",
      metric: "RepairedRows",
      statistic: "Sum",
      periods: 1,
    },
  },
  "queue-age": {
    title: "Changes wait on the queue",
    causes: ({ queueDepth, queueSeconds, paused }, limits) => {
      if (queueDepth === 0 || queueSeconds <= limits.lagSeconds) return [];
      const message = `The queue holds ${duration(queueSeconds)} of changes`;
      const remedy = "It drains once ClickHouse takes writes again. On AWS, they expire after 14 days.";
      return [ofPipe(message, remedy, paused ? "walhouse resume" : "walhouse check")];
    },
    alarm: {
      says: ({ lagSeconds }) =>
        `Changes have waited in the queue for more than ${lagSeconds} seconds. They expire after 14 days.`,
      metric: "queue-age",
      statistic: "Maximum",
      limit: "lagSeconds",
      periods: 2,
    },
  },
  lag: {
    title: "ClickHouse is behind",
    causes: lag,
    alarm: {
      says: ({ lagSeconds }) => `ClickHouse is more than ${lagSeconds} seconds behind Postgres.`,
      metric: "LagSeconds",
      statistic: "Maximum",
      limit: "lagSeconds",
      periods: 2,
    },
  },
  "stale-table": {
    title: "A table is stale",
    causes: (...facts) => [...staleTables(...facts), ...unendedErasures(...facts)],
    alarm: {
      says: ({ staleSeconds }) => `A table lacks changes that are more than ${staleSeconds} seconds old.`,
      metric: "StalestTableSeconds",
      statistic: "Maximum",
      limit: "staleSeconds",
      periods: 2,
    },
  },
} satisfies Record<string, Rule>;

export type RuleId = keyof typeof RULES;
export const RULE_IDS = Object.keys(RULES) as RuleId[];

export function assess(facts: Facts, limits: Limits, nowMs: number): Health {
  const failing: FailingRule[] = [];
  const unchecked: RuleId[] = [];
  for (const rule of RULE_IDS) {
    const { title, causes, blindedBy }: Rule = RULES[rule];
    const found = causes(facts, limits, nowMs);
    if (found.length > 0) failing.push({ rule, title, causes: found });
    else if (blindedBy && facts[blindedBy]) unchecked.push(rule);
  }
  return { healthy: failing.length === 0, failing, unchecked };
}

/** The verdict when not even the state can be read. */
export function assessUnread(problem: Problem): Health {
  const isAbsent = problem.code === "NOT_SET_UP";
  const rule = isAbsent ? "silent-poller" : "unreachable";
  const cause = ofProblem(problem, isAbsent ? "The pipe is not running. " : "The pipe's state cannot be read: ");
  return {
    healthy: false,
    failing: [{ rule, title: RULES[rule].title, causes: [cause] }],
    unchecked: RULE_IDS.filter((id) => id !== rule),
  };
}

export const describeCause = ({ table, message, remedy }: Cause): string =>
  `${table ? `${table}: ` : ""}${message.replace(/\.$/, "")}. ${remedy}`;

const MOST_CAUSES = 10;

export type BriefRule = FailingRule & { moreCauses: number };

/** For a reader, where thousands of tables may have the same trouble. */
export const inBrief = (failing: FailingRule): BriefRule => ({
  ...failing,
  causes: failing.causes.slice(0, MOST_CAUSES),
  moreCauses: Math.max(0, failing.causes.length - MOST_CAUSES),
});
