// Which times a history can answer for. All of this is pure.
//
// The stream alone keeps a history right until something happens that it does not show, such as a rewrite or a lost
// slot. From then on the history is in doubt, and answers for no later time, until it has been compared with the stored
// table and given the rows that differ. What becomes of the stretch in between depends on the kind of doubt:
//
//   if-copied     A partition was added. Unless it came with rows, there is nothing to compare.
//   if-different  It is covered after all, if no row differed.
//   rewritten     The same, if later changes have not hidden what the migration did.
//   certain       It stays uncovered.
//   missed        It stays uncovered, and a row's last version may not be the one that its next change builds on.

import { splitAt, splitList } from "../../clickhouse/ddl/sql-text.ts";
import type { ReasonKind } from "../../engine/catalog/reasons.ts";
import { DOUBTS, type Doubt, type History, historyColumns, type Span } from "./state.ts";

const DOUBT_BY_REASON: Partial<Record<ReasonKind, Doubt["kind"]>> = {
  "partitions-filled": "if-copied",

  asked: "if-different",
  differs: "if-different",
  "default-omitted": "if-different",
  "key-redefined": "if-different",
  "key-changed": "if-different",
  "order-changed": "if-different",
  "order-nullable": "if-different",
  "value-unfit": "if-different",
  "prefix-changed": "if-different",
  "dotted-name": "if-different",
  "alter-refused": "if-different",
  "values-lost": "if-different",
  "range-unknown": "if-different",
  interrupted: "if-different",

  "column-rewritten": "rewritten",
  "column-retyped": "rewritten",
  "column-let-in": "rewritten",
  "hashing-changed": "rewritten",
  "default-unknown": "rewritten",

  "type-changed": "certain",
};

export const doubtFor = (reason: ReasonKind): Doubt["kind"] => DOUBT_BY_REASON[reason] ?? "missed";

export const isAtLeast = (kind: Doubt["kind"], least: Doubt["kind"]): boolean =>
  DOUBTS.indexOf(kind) >= DOUBTS.indexOf(least);

/** Joined to an earlier doubt, it has the comparison start over. */
export function withDoubt(history: History, added: Doubt): History {
  const { doubt: old = added } = history;
  const { kind, why } = isAtLeast(old.kind, added.kind) ? old : added;
  const sinceUs = Math.min(old.sinceUs, added.sinceUs);
  const doubt = { kind, why, sinceUs, version: old.version, rereads: old.rereads ?? added.rereads };
  const isNews = history.doubt?.sinceUs !== sinceUs;
  return { ...history, doubt, renewal: undefined, ...(isNews && { unpublished: true }) };
}

export const openSpanOf = ({ spans }: Pick<History, "spans">): Span | undefined =>
  spans.find(({ toUs }) => toUs === undefined);

/** Ends coverage at `toUs`. That may lie in any span since the last gap. Those before the gap are final. */
export function endSpans(spans: Span[], toUs: number, endedBy?: string): Span[] {
  const lastFinal = spans.findLastIndex((span) => span.endedBy !== undefined);
  return spans.flatMap((span, place) => {
    if (place <= lastFinal || (span.toUs ?? Infinity) < toUs) return span;
    return span.fromUs > toUs ? [] : { ...span, toUs, endedBy };
  });
}

/** The spans that readers get. */
export const coveredSpans = ({ spans, doubt }: History): Span[] =>
  doubt ? endSpans(spans, doubt.sinceUs, doubt.why) : spans;

/** Every span is in the view's text, so the oldest give way at last. */
const MOST_SPANS = 2000;

/** Begins a span, by the key that the history has now. */
function withSpan(history: History, ended: Span[], next: Pick<Span, "fromUs" | "baseUs">): History {
  const span = { ...next, key: history.layout.key, firstVersion: history.firstVersion };
  return { ...history, spans: [...ended, span].slice(-MOST_SPANS), unpublished: true };
}

/** `next` is where coverage resumes, unless the doubt has turned out to be groundless. */
export function settled(history: History, next?: Pick<Span, "fromUs" | "baseUs">): History {
  const cleared = { ...history, doubt: undefined, unpublished: true } as const;
  return next ? withSpan(cleared, coveredSpans(history), next) : cleared;
}

export const renewed = (history: History, next: Pick<Span, "fromUs" | "baseUs">): History =>
  withSpan({ ...history, renewal: undefined }, endSpans(history.spans, next.fromUs), next);

/** The rows that were live have been written again under a new key at `timeUs`. So coverage goes on, by that key. */
export function rekeyed(history: History, timeUs: number): History {
  const fromUs = Math.max(timeUs, openSpanOf(history)?.fromUs ?? 0);
  return withSpan(history, endSpans(history.spans, fromUs - 1), { fromUs, baseUs: timeUs });
}

// A TTL deletes a row's only version as readily as an old one. So a span lapses once the oldest version that it relies on
// may have expired, and rows that do not change are written again before that happens to the open span.

const DAY = 86_400;

/** A month counts as its shortest. */
export const SECONDS_BY_UNIT: Record<string, number> = {
  Second: 1,
  Minute: 60,
  Hour: 3600,
  Day: DAY,
  Week: 7 * DAY,
  Month: 28 * DAY,
  Quarter: 89 * DAY,
  Year: 365 * DAY,
};

/** The one form of rule whose effect is known, as ClickHouse prints it. It serves there too, so that needs no escapes. */
export const ttlPattern = (prefix: string): string =>
  `^(toDateTime[(]|toDate[(])?${historyColumns(prefix).committedAt}[)]? [+] toInterval([A-Za-z]+)[(]([0-9]+)[)]$`;

/** For how long after its commit a change is sure to be kept. ClickHouse rounds to the second. It is 0 if that cannot be told. */
export function lifeUs({ ttl, layout }: Pick<History, "ttl" | "layout">): number {
  const deleting = splitList(ttl).filter((rule) => splitAt(rule, ["TO", "RECOMPRESS"]).length === 1);
  const lives = deleting.map((rule) => {
    const [, rounding, unit = "", count] = new RegExp(ttlPattern(layout.metadataPrefix)).exec(rule) ?? [];
    return Math.max(0, (SECONDS_BY_UNIT[unit] ?? 0) * Number(count ?? 0) - (rounding === "toDate(" ? DAY : 1));
  });
  return Math.min(...lives) * 1e6;
}

/** The oldest time whose versions are left as they are, when rows are written again at `nowUs`. */
export const renewalBaseUs = (history: History, nowUs: number): number => Math.max(0, nowUs - lifeUs(history) / 4);

/** So every time is covered for at least half of the TTL. */
export function renewalDueUs(history: History): number | undefined {
  const [span, life] = [openSpanOf(history), lifeUs(history)];
  return span && life > 0 && life < Infinity ? span.baseUs + life / 2 : undefined;
}

/**
 * Takes note of the TTL that the table has now, and drops the spans that it, or the one before it, has made lapse. One
 * whose effect is unknown has the view refuse all times, and costs the spans only once it is replaced.
 */
export function withTtl(history: History, ttl: string, now: Pick<Doubt, "sinceUs" | "version">): History {
  if (ttl === history.ttl && lifeUs(history) === 0) return history;
  const life = Math.min(lifeUs(history), lifeUs({ ...history, ttl }) || Infinity);
  const spans = history.spans.filter(({ baseUs }) => baseUs + life > now.sinceUs);
  if (ttl === history.ttl && spans.length === history.spans.length) return history;
  const pruned = { ...history, ttl, spans, unpublished: true } as const;
  const hasLapsed = openSpanOf(history) && !openSpanOf(pruned);
  return hasLapsed ? withDoubt(pruned, { ...now, kind: "missed", why: "its TTL has expired rows" }) : pruned;
}

const MOST_NOTES = 20;

const timeText = (timeUs: number): string => new Date(timeUs / 1000).toISOString();

/** For `status`. */
export function describeCoverage(history: History): string[] {
  if (lifeUs(history) === 0) {
    const form = `${historyColumns(history.layout.metadataPrefix).committedAt} + INTERVAL 90 DAY`;
    return [`its history answers for no time, since its TTL does not have the form ${form}`];
  }
  const spans = coveredSpans(history);
  const gaps = spans.flatMap(({ toUs, endedBy }, place) => {
    const next = spans[place + 1];
    if (toUs === undefined || endedBy === undefined) return [];
    const stretch = next ? `from ${timeText(toUs)} to ${timeText(next.fromUs)}` : `since ${timeText(toUs)}`;
    return `its history may have missed changes ${stretch}: ${endedBy}`;
  });
  const start = spans[0] ? `its history begins at ${timeText(spans[0].fromUs)}` : "its history has yet to begin";
  return [start, ...gaps.slice(-MOST_NOTES)];
}
