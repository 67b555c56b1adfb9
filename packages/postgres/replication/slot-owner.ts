// A slot has no owner or comment, and a role may own nothing else. So the deployment that reads a slot writes its name
// to the WAL, and always leaves one such claim ahead of the slot.
import { WalhouseError } from "../../common/errors.ts";
import type { Session } from "../connection/session.ts";
import type { Source } from "../connection/source.ts";
import { changesSql, decode, decodingFailureOf, type SlotCall } from "./decoding.ts";
import { emitMarker, slotName } from "./slot.ts";

const FIRST_LOOK_MESSAGES = 1000;

/** A message is its kind, a flag, an LSN, its prefix, a zero, a length, and its content. */
const claimSql = (call: SlotCall): string => `
  SELECT count(*)::float8 AS seen, (array_agg(substr(data, 16 + length($1::bytea))) FILTER (WHERE get_byte(data, 0) = ascii('M')
    AND substr(data, 11, length($1::bytea) + 1) = $1::bytea || '\\x00'))[1] AS claim
  FROM ${changesSql(call, "NULL, $2", true)}`;

export async function claimSlot(session: Session, pipe: string, deployment: string): Promise<void> {
  await session.query("SELECT pg_logical_emit_message(false, $1, $2::bytea)", [
    slotName(pipe),
    Buffer.from(deployment),
  ]);
}

/** Undefined if the slot has no claim ahead of it, or cannot be read up to one. */
async function ownerOf(source: Source, { pipe, timeoutMs }: SlotCall): Promise<string | undefined> {
  // A claim may not be flushed yet.
  await source.session(emitMarker);
  for (let limit = FIRST_LOOK_MESSAGES; ; limit = Math.min(limit * 32, 2 ** 31 - 1)) {
    try {
      const { seen, claim } = await decode(source, timeoutMs, true, (session) =>
        session.one<{ seen: number; claim: Buffer | null }>(claimSql({ pipe, timeoutMs }), [
          Buffer.from(slotName(pipe)),
          limit,
        ]),
      );
      if (claim || seen < limit) return claim?.toString();
    } catch (error) {
      if (decodingFailureOf(error) !== "undecodable") throw error;
      return undefined;
    }
  }
}

/**
 * For a slot that Postgres has not invalidated. `names` are this deployment's, the present one first. It returns whether
 * the slot bears one of them, as it may bear no claim at all.
 */
export async function requireOwnSlot(
  source: Source,
  call: SlotCall,
  names: string[],
  isGone: (deployment: string) => boolean = () => false,
): Promise<boolean> {
  const owner = await ownerOf(source, call);
  if (owner !== undefined && !names.includes(owner) && !isGone(owner))
    throw new WalhouseError(
      "SLOT_TAKEN",
      `Slot ${slotName(call.pipe)} is read by another deployment: ${owner}. This one is ${names[0]}`,
    );
  return owner !== undefined && names.includes(owner);
}
