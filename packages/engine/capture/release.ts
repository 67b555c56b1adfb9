// Stopping a pipe from outside its own runs, and letting go of what it holds in Postgres. A command does that, and so
// does the removal of a stage.

import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, WalhouseError } from "../../common/errors.ts";
import { quoteName, type Session } from "../../postgres/connection/session.ts";
import { type Publication, readPublications } from "../../postgres/replication/publication.ts";
import { dropSlot, readSlot, slotName } from "../../postgres/replication/slot.ts";
import { requireOwnSlot } from "../../postgres/replication/slot-owner.ts";
import type { Services } from "../extensions.ts";
import type { Control } from "../stream/checkpoints.ts";
import { namesOnSlot, refuseCopiedState } from "./open-stream.ts";

/** Repeats `work` while it finds its lease taken. The holder lets go, or dies and lets it lapse. */
export async function untilFree<T>(work: () => Promise<T | "busy">): Promise<T> {
  for (; ; await sleep(200)) {
    const result = await work();
    if (result !== "busy") return result;
  }
}

export const changeControl = (
  { state }: Pick<Services, "state">,
  change: (wanted: Control) => Control,
): Promise<void> => untilFree(() => state.control.change(change));

const OWNER_LOOK_MS = 20_000;

/**
 * Throws SLOT_TAKEN if another deployment reads the slot. The look can fail, as when the slot is in use. A pipe that
 * has a checkpoint then takes the slot for its own, and any other passes the error on. `isGone` says of another
 * deployment that its claim no longer counts.
 */
export async function refuseOthersSlot(
  services: Pick<Services, "source" | "settings" | "state" | "stores">,
  isGone?: (deployment: string) => boolean,
): Promise<void> {
  const { source, settings, state, stores } = services;
  const checkpoint = await state.poller.head().catch(() => undefined);
  const slot = await source.session((session) => readSlot(session, settings.name));
  if (!slot || slot.lost) return;
  if (checkpoint) refuseCopiedState(services, checkpoint);
  const call = { pipe: settings.name, timeoutMs: OWNER_LOOK_MS };
  await requireOwnSlot(source, call, namesOnSlot(stores, checkpoint, slot), isGone).catch((error: unknown) => {
    if (!checkpoint || hasCode(error, "SLOT_TAKEN")) throw error;
  });
}

const OWN_SLOT = "SELECT FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()";

export interface ClearedSource {
  publicationsLeft: string[];
  /** Whether the database had the slot or a publication. */
  foundAny: boolean;
}

/** It leaves the publications that belong to another role, or have filters that a new one would lack. */
export async function clearSource(session: Session, pipe: string): Promise<ClearedSource> {
  const hasSlot = async (): Promise<boolean> => (await session.query(OWN_SLOT, [slotName(pipe)])).length > 0;
  const hadSlot = await hasSlot();
  await dropSlot(session, pipe);
  if (await hasSlot()) throw new WalhouseError("POSTGRES_BUSY", `Slot ${slotName(pipe)} is still there`);
  const publications = Object.values(await readPublications(session, pipe)) as Publication[];
  const kept: string[] = [];
  for (const { name, owned, members, exceptions } of publications) {
    if (!owned || exceptions.length > 0 || members.values().some((member) => member.filtered)) kept.push(name);
    else await session.define(`DROP PUBLICATION ${quoteName(name)}`);
  }
  return { publicationsLeft: kept.sort(), foundAny: hadSlot || publications.length > 0 };
}

/**
 * The part of a teardown that cannot be left to the removal of a stage: it stops the poller, and drops the slot and the
 * publications. The state stays, as the stage may be set to retain it. A pipe with no checkpoint has no slot, and one of
 * its name is another stage's, so Postgres is then left alone.
 */
export async function releaseSource(services: Services): Promise<void> {
  const { state, settings } = services;
  // This comes first, so that a pipe whose Postgres is out of reach is left running.
  if (await state.poller.head()) await refuseOthersSlot(services);
  await changeControl(services, (control) => ({ ...control, tornDown: true }));
  await untilFree(() =>
    state.poller.lock(async () => {
      if (await state.poller.head()) await services.source.session((session) => clearSource(session, settings.name));
    }),
  );
}
