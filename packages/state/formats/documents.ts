import * as z from "zod/mini";
import {
  type CatalogOverview,
  type SourceTable,
  type SourceTableSummary,
  summarizeSourceTable,
} from "../../engine/catalog/catalog.ts";
import type { Control, FollowedCatalog, PollerCheckpoint, SyncCheckpoint } from "../../engine/stream/checkpoints.ts";
import type { CopyProgress } from "../../engine/table/backfill.ts";
import { summarizeTable, type TableSummary } from "../../engine/table/blockers.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import { upgradeCatalog } from "../migrations/format-1.ts";
import { upgradeCopies } from "../migrations/format-1-copies.ts";
import { upgradeReplicas } from "../migrations/format-1-replicas.ts";
import { catalogOverview, sourceTable, sourceTableSummary } from "./catalog.ts";
import { control, followedCatalog, pollerCheckpoint, syncCheckpoint } from "./checkpoints.ts";
import { copyProgress, replica, replicaSummary } from "./replica.ts";

/** The version of the state that this release writes. It reads every earlier one. */
export const STATE_FORMAT = 2;

/** The types of a document's parts. */
export interface Parts {
  /** Small, and saved often. */
  head: object;
  /** What holds for all its tables. */
  overview: object;
  /** One for each table, by OID. */
  entry: { oid: number };
  /** What the index says of each entry. */
  summary: object;
}

export interface DocumentFormat<P extends Parts> {
  id: string;
  head: z.ZodMiniType<P["head"]>;
  overview: z.ZodMiniType<P["overview"]>;
  entry: z.ZodMiniType<P["entry"]>;
  summary: z.ZodMiniType<P["summary"]>;
  summarize(entry: P["entry"]): P["summary"];
  /** Reads format 1, which kept all but the head in one body. */
  upgradeBody(text: string): { overview: P["overview"]; entries: P["entry"][] };
}

type WithoutTables<Head, Overview> = { head: Head; overview: Overview; entry: never; summary: never };
const NO_TABLES = { entry: z.never(), summary: z.never(), summarize: (entry: never): never => entry };

export type ControlParts = WithoutTables<Control, object>;
export const CONTROL: DocumentFormat<ControlParts> = {
  ...NO_TABLES,
  id: "control",
  head: control,
  overview: z.object({}),
  upgradeBody: () => ({ overview: {}, entries: [] }),
};

export type PollerParts = {
  head: PollerCheckpoint;
  overview: CatalogOverview;
  entry: SourceTable;
  summary: SourceTableSummary;
};
export const POLLER: DocumentFormat<PollerParts> = {
  id: "poller",
  head: pollerCheckpoint,
  overview: catalogOverview,
  entry: sourceTable,
  summary: sourceTableSummary,
  summarize: summarizeSourceTable,
  upgradeBody: upgradeCatalog,
};

export type SyncParts = {
  head: SyncCheckpoint;
  overview: FollowedCatalog;
  entry: TableState;
  summary: TableSummary;
};
export const BATCH_SYNC: DocumentFormat<SyncParts> = {
  id: "batch-sync",
  head: syncCheckpoint,
  overview: followedCatalog,
  entry: replica,
  summary: replicaSummary,
  summarize: summarizeTable,
  upgradeBody: upgradeReplicas,
};

/** The copy function's lease. In format 1 it also held the progress of all copies, by job id, which is still read. */
export type CopyParts = WithoutTables<object, Record<string, CopyProgress>>;
export const COPY: DocumentFormat<CopyParts> = {
  ...NO_TABLES,
  id: "copy",
  head: z.object({}),
  overview: z.record(z.string(), copyProgress),
  upgradeBody: (text) => ({ overview: upgradeCopies(text), entries: [] }),
};
