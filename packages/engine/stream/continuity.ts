// Whether the slot can carry on from where the poller left it, in the same history of the same database.

import type { PollerCheckpoint, SourceIdentity, Timeline } from "./checkpoints.ts";
import { lsnOf } from "./position.ts";

export const identityText = (identity: SourceIdentity | undefined): string | undefined =>
  identity && `${identity.database}/${identity.rewoundIn}`;

/** Compares two results of `identityText`. With none saved, only a rewind shows that the source is another. */
export const isOtherSource = (saved: string | undefined, now: string | undefined): boolean =>
  saved === undefined ? now !== undefined && !now.endsWith("/0") : saved !== now;

/** What the server shows at the start of a pass. */
export interface ServerState {
  /** As in `SourceIdentity`. */
  database: string;
  timeline?: Timeline;
  /** The end of the flushed WAL. It is the kind of LSN that markers give, which matters where a server has two kinds. */
  walLsn: bigint;
  publicationOid: number | null;
  slot?: { lost: boolean; confirmedLsn: bigint };
}

export interface Break {
  cause: string;
  /** Whether the database may have lost something that was read from it. Its OIDs and attnums may then be used again. */
  rewound: boolean;
}

export const REWOUND: Break = { cause: "the database went back to an earlier point", rewound: true };

function whySlotIsUnfit({ publicationOid, position }: PollerCheckpoint, server: ServerState): string | undefined {
  if (!server.slot) return "the replication slot was dropped";
  if (server.slot.lost) return "Postgres invalidated the replication slot";
  if (server.publicationOid !== publicationOid) return "the publication was dropped";
  return server.slot.confirmedLsn > lsnOf(position)
    ? "the replication slot was made again, or another client read it"
    : undefined;
}

/** Why the slot cannot carry on from the checkpoint, as far as can be told without reading the WAL. */
export function findBreak(checkpoint: PollerCheckpoint, server: ServerState): Break | undefined {
  const { identity, timeline, position } = checkpoint;
  if (identity && identity.database !== server.database)
    return { cause: "this is another cluster or database", rewound: true };
  if (server.walLsn < lsnOf(position)) return REWOUND;
  const promoted = timeline !== undefined && server.timeline !== undefined && timeline.id !== server.timeline.id;
  const unfit = whySlotIsUnfit(checkpoint, server);
  if (unfit) return { cause: unfit, rewound: promoted };
  if (!promoted || timeline.guarded) return undefined;
  return {
    cause: "a standby took over, and may lack changes that were read (synchronized_standby_slots prevents that)",
    rewound: true,
  };
}
