import type { Published } from "../postgres/replication/row-filter.ts";
import type { Extensions } from "./extensions.ts";
import type { Resources } from "./resources.ts";
import { modeOf } from "./table/hooks.ts";
import type { TableState } from "./table/table-state.ts";
/** A host's resources, and the modes and features that it has put into the engine. */
export interface Services extends Resources {
  readonly extensions: Extensions;
}

/** One run of a function. */
export interface Invocation {
  services: Services;
  /** The time until it must take on no more work. Below zero, it stops at the next saved step. */
  timeLeftMs: () => number;
}

/** What a read of a table in Postgres goes by. `identity` is that of the database in which its OID means it. */
export const publishedOf = (
  { settings, extensions }: Pick<Services, "settings" | "extensions">,
  table: TableState,
  identity?: string,
): Published => ({
  pipe: settings.name,
  oid: table.oid,
  identity,
  needsNoPublication: !modeOf(extensions, table).isStreamed,
});
