// The view NAME__at. Its text holds the spans that the history covers, and its comment describes the history.

import { nameDigest } from "../../clickhouse/ddl/tables.ts";
import { quoteName, quoteText, safeAlias } from "../../clickhouse/quote.ts";
import { WalhouseError } from "../../common/errors.ts";
import { parseStored, printStored } from "../../common/stored.ts";
import { ORIGIN } from "../../engine/stream/position.ts";
import { storedColumns } from "../../engine/table/layout.ts";
import { coveredSpans, lifeUs, SECONDS_BY_UNIT, ttlPattern } from "./coverage.ts";
import {
  type Description,
  description,
  HISTORY_FORMAT,
  type History,
  type Span,
  tableNameOf,
  viewNameOf,
} from "./state.ts";

import { identityColumns, isLive, lastValue, ownColumns, timeSql, versionSql } from "./statements.ts";

/** ClickHouse hands a view its parameter as text, which has no time zone unless it was written with one. */
const askedUs = (zone: string): string =>
  `toUnixTimestamp64Micro(parseDateTime64BestEffort({time:Nullable(String)}, 6, ${zone}))`;

const NO_ZONE =
  "This session is not in UTC, so the time for a history is ambiguous. Write it with an offset, or add SETTINGS session_timezone = 'UTC'";

/** For a row of `system.tables`. */
export const TTL_CLAUSE = "extract(engine_full, ' TTL (.*?)(?: SETTINGS .*)?$')";

/** A TTL takes effect at once, so the view itself looks for one that walhouse has yet to see. */
function lifeSql(history: History, database: string): string {
  const known = Math.min(lifeUs(history), Number.MAX_SAFE_INTEGER);
  const [units, seconds] = [Object.keys(SECONDS_BY_UNIT).map(quoteText), Object.values(SECONDS_BY_UNIT)];
  const parsed = `1000000 * (transform(parts[2], [${units.join()}], [${seconds.join()}], 0) * toInt64OrZero(parts[3]) - if(parts[1] = 'toDate(', 86400, 1))`;
  return `(SELECT min(if(clause IN ('', ${quoteText(history.ttl)}), ${known}, least(${known}, ${parsed})))
    FROM (SELECT ${TTL_CLAUSE} AS clause, extractGroups(clause, ${quoteText(ttlPattern(history.layout.metadataPrefix))}) AS parts
      FROM system.tables WHERE database = ${quoteText(database)} AND name = ${quoteText(tableNameOf(history.name))}))`;
}

/**
 * The `baseUs` of the span that covers the time, the time, and the number of its era. ClickHouse works out a subquery like this one
 * before it reads any row, so the error comes even where no row would match.
 */
function spanSql(history: History, eras: Span[][], database: string): string {
  const spans = eras.flatMap((era, place) =>
    era.map(({ fromUs, toUs = Number.MAX_SAFE_INTEGER, baseUs }) => `(${fromUs}, ${toUs}, ${baseUs}, ${place})`),
  );
  const message = `The history of ${history.name} does not cover that time. \`walhouse status\` says which times it does`;
  return `(SELECT (found.3, asked, found.4 + throwIf(isAmbiguous, ${quoteText(NO_ZONE)}) + throwIf(found.2 = 0, ${quoteText(message)})) FROM (
    SELECT ifNull(${askedUs("'UTC'")}, -1) AS asked, asked != ifNull(${askedUs("timezone()")}, -1) AS isAmbiguous,
      toUnixTimestamp64Micro(now64(6)) - ifNull(${lifeSql(history, database)}, 0) AS expired,
      arrayLast(span -> asked BETWEEN span.1 AND span.2 AND span.3 > expired,
        CAST([${spans.join(", ")}], 'Array(Tuple(Int64, Int64, Int64, Int64))')) AS found))`;
}

/** An era is a run of spans that have one key. A filter on that key reaches the table, as the query groups by it. */
function eraSql(
  { name, layout }: History,
  { key, firstVersion }: Pick<Span, "key" | "firstVersion">,
  place: number,
): string {
  const { version, committedAt } = ownColumns(layout);
  const span = safeAlias("span");
  const grouped = identityColumns(layout, key).map((column) => column.name);
  // An alias would hide a stored column of its name from the others, so the names are given in an outer query.
  const values = storedColumns(layout).map((column, index) => {
    const value = quoteName(column.name);
    return `${grouped.includes(column.name) ? value : lastValue(layout, value)} AS ${safeAlias(String(index))}`;
  });
  return `SELECT ${values.join(", ")} FROM ${quoteName(tableNameOf(name))}
    WHERE ${span}.3 = ${place} AND ${committedAt} BETWEEN ${timeSql(`${span}.1`)} AND ${timeSql(`${span}.2`)} AND ${version} >= ${versionSql(firstVersion)}
    GROUP BY ${grouped.map(quoteName).join(", ") || version} HAVING ${isLive(layout)}`;
}

/** With the digest of its name, a view that a user has copied or renamed does not pass for walhouse's. */
const viewMarkOf = (name: string, owner: string): string => `pipe ${owner}, name ${nameDigest(name)}, `;

export function viewComment(history: History, owner: string): string {
  const text = printStored(description, { ...history, spans: coveredSpans(history) });
  return `walhouse history format ${HISTORY_FORMAT}, ${viewMarkOf(history.name, owner)}${text}`;
}

/** Undefined unless the view of this plain name is the pipe's own. */
export function readViewComment(comment: string, name: string, owner: string): Description | undefined {
  const [, format, rest = ""] = /^walhouse history format (\d+), (.*)$/s.exec(comment) ?? [];
  if (!rest.startsWith(viewMarkOf(name, owner))) return undefined;
  if (Number(format) > HISTORY_FORMAT)
    throw new WalhouseError("FORMAT_UNKNOWN", `ClickHouse view ${viewNameOf(name)} has format ${format}`);
  return parseStored(description, rest.slice(viewMarkOf(name, owner).length));
}

/** OR REPLACE would replace a table too, so it is only for a name that was seen to be our view. */
export function viewSql(history: History, database: string, owner: string, exists: boolean): string {
  const { name, layout } = history;
  const eras = [...Map.groupBy(coveredSpans(history), ({ firstVersion }) => firstVersion).values()];
  const firsts = eras.length > 0 ? eras.map(([first]) => first as Span) : [{ key: layout.key, firstVersion: ORIGIN }];
  const names = storedColumns(layout).map(
    (column, index) => `${safeAlias(String(index))} AS ${quoteName(column.name)}`,
  );
  return `CREATE ${exists ? "OR REPLACE " : ""}VIEW ${quoteName(viewNameOf(name))} AS (
    WITH ${spanSql(history, eras, database)} AS ${safeAlias("span")}
    SELECT ${names.join(", ")} FROM (${firsts.map((era, place) => eraSql(history, era, place)).join(" UNION ALL ")}))
    COMMENT ${quoteText(viewComment(history, owner))}`;
}
