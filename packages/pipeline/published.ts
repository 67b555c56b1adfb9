import type { Settings } from "../core/settings/settings.ts";
import type { Replica } from "../core/table/replica.ts";
import type { Published } from "../postgres/replication/row-filter.ts";

/** What a read of a replica's table in Postgres goes by. */
export const publishedOf = ({ name }: Settings, { oid, keyless }: Replica, identity?: string): Published => ({
  pipe: name,
  oid,
  identity,
  needsNoPublication: keyless?.appends === false,
});
