import { invalidate } from "../../core/catalog/observe.ts";
import { WalhouseError } from "../../core/errors.ts";
import { epochOf, lsnOf, positionAt } from "../../core/stream/position.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { decodingFailureOf, outline } from "../../postgres/replication/decoding.ts";
import { COMMIT, RELATION, readCommit, relationOf } from "../../postgres/replication/pgoutput.ts";
import { dropSlot } from "../../postgres/replication/slot.ts";
import { reportGap } from "../gap.ts";
import { type Invocation, slotCall } from "../runtime.ts";
import type { PollerProgress } from "./progress.ts";
import { nextMoment } from "./track-catalog.ts";

/**
 * Gets past the next transaction, which cannot be decoded. If Postgres can at least say which tables it changed, those
 * alone are refreshed. If not, the slot would hold WAL for ever, so it is given up, and the gap heals like any other.
 */
export async function skipTransaction(
  pass: Invocation & { session: Session; progress: PollerProgress },
  cause: WalhouseError,
): Promise<void> {
  const { runtime, session, progress } = pass;
  const { lease } = progress;
  const { position } = progress.checkpoint;
  const messages = await outline(runtime.source, slotCall(pass, progress.checkpoint), lsnOf(position) + 1n, "RC").catch(
    (error: unknown) => {
      if (decodingFailureOf(error) !== "undecodable") throw error;
      return [];
    },
  );
  const commit = messages.findLast((message) => message[0] === COMMIT);
  if (!commit || !lease.overview) {
    await lease.confirm();
    await dropSlot(session, runtime.settings.name);
    throw new WalhouseError("POSTGRES_BUSY", `The slot was given up, as a change cannot be decoded. ${cause.message}`);
  }
  const reason = `a transaction that changed it could not be decoded (${cause.message})`;
  const moment = await nextMoment(session, position);
  const { entries } = await lease.load(
    messages.filter((message) => message[0] === RELATION).map((message) => relationOf(message)),
  );
  await progress.save(
    {
      position: positionAt(epochOf(position), readCommit(commit).endLsn),
      lastCommit: undefined,
      revision: moment.revision,
    },
    {
      overview: { ...lease.overview, revision: moment.revision },
      entries: new Map([...entries].map(([oid, table]) => [oid, invalidate(table, reason, moment)])),
    },
  );
  reportGap(
    runtime,
    `a transaction could not be decoded, so the tables that it changed are refreshed (${cause.message})`,
  );
}
