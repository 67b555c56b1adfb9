// Brings what an earlier release stored up to today's format, as it is opened. Nothing outside this folder knows an
// earlier format. A migration works on plain JSON, and its result is checked against today's schemas.

import { zstdCompressSync } from "node:zlib";
import * as z from "zod/mini";
import { WalhouseError } from "../../common/errors.ts";
import { parseJson, parseStored, validate } from "../../common/stored.ts";
import { Bodies } from "../bodies.ts";
import type { StateStore } from "../stores.ts";
import { catalogTo2, copiesTo2, tablesTo2 } from "./format-1.ts";
import { pollerHeadTo3, progressTo3, sourceTableTo3, tableSummaryTo3, tableTo3 } from "./format-2.ts";

/** The version of the state that this release writes. */
export const STATE_FORMAT = 3;

function refuseNewer(format: number): void {
  if (format > STATE_FORMAT) throw new WalhouseError("FORMAT_UNKNOWN", `The pipe's state has format ${format}`);
}

/** Formats 1 and 2 have the same heads. */
export function migrateHead(id: string, format: number, head: unknown): unknown {
  refuseNewer(format);
  return format < 3 && id === "poller" ? pollerHeadTo3(head) : head;
}

/** Records came with format 2, which did not mark them with it. */
export function openRecord(kind: string, stored: unknown): unknown {
  const { format, value } = validate(
    z.looseObject({ format: z.optional(z.number()), value: z.optional(z.unknown()) }),
    stored,
  );
  if (format === undefined) return kind === "copy" ? progressTo3(stored) : stored;
  refuseNewer(format);
  return value;
}

export interface MigratedEntry {
  oid: number;
  /** The name of its body, if it has one of its own. */
  name?: string;
  /** It is undefined if that body is lost. Only the summary is left then. */
  entry?: unknown;
  summary?: unknown;
}

type Contents = { overview: unknown; entries: MigratedEntry[] };

const index2 = z.object({
  overview: z.unknown(),
  entries: z.array(z.object({ oid: z.number(), name: z.string(), summary: z.unknown() })),
});

async function readFormat2(store: StateStore, id: string, text: string): Promise<Contents> {
  const { overview, entries } = parseStored(index2, text);
  const bodies = await new Bodies(store, id).read(entries.map(({ name }) => name));
  const entryOf = (name: string): unknown => (bodies.has(name) ? parseJson(bodies.get(name) as string) : undefined);
  return { overview, entries: entries.map((each) => ({ ...each, entry: entryOf(each.name) })) };
}

function readFormat1(id: string, text: string): Contents {
  const { overview, entries } = id === "poller" ? catalogTo2(text) : tablesTo2(text);
  return { overview, entries: entries.map((entry) => ({ oid: entry.oid, entry })) };
}

/**
 * Format 1 kept the progress of all backfills in the copy function's document, and format 2 left it there. It becomes
 * records of format 2, unless there are newer ones. That must be done before anything looks for them.
 */
async function splitProgress(store: StateStore): Promise<void> {
  const document = await store.read("copy");
  if (!document?.bodyName || document.format > 2) return;
  const text = (await new Bodies(store, "copy").read([document.bodyName])).get(document.bodyName);
  if (text === undefined) return;
  const byId =
    document.format === 1
      ? copiesTo2(text)
      : validate(z.record(z.string(), z.unknown()), parseStored(index2, text).overview);
  const records = Object.entries(byId).map(
    ([id, value]) => [`copy#${id}`, zstdCompressSync(JSON.stringify(value))] as const,
  );
  const newer = await store.getItems(records.map(([id]) => id));
  await store.putItems(new Map(records.filter(([id]) => !newer.has(id))));
}

/** `text` is the body that the document names. */
export async function migrateContents(store: StateStore, id: string, format: number, text: string): Promise<Contents> {
  if (id !== "poller" && id !== "batch-sync") return { overview: {}, entries: [] };
  if (id === "batch-sync") await splitProgress(store);
  const { overview, entries } = format === 1 ? readFormat1(id, text) : await readFormat2(store, id, text);
  const to3 = id === "poller" ? sourceTableTo3 : tableTo3;
  return {
    overview,
    entries: entries.map(({ entry, summary, ...each }) =>
      entry
        ? { ...each, entry: to3(entry) }
        : { ...each, summary: id === "poller" ? summary : tableSummaryTo3(summary) },
    ),
  };
}
