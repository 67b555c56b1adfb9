import { hasCode } from "../common/errors.ts";
import type { Services } from "../engine/services.ts";
import { readSlot } from "../postgres/replication/slot.ts";
import { requireOwnSlot } from "../postgres/replication/slot-owner.ts";

const LOOK_MS = 20_000;

/**
 * Throws SLOT_TAKEN if another deployment reads the slot. The look can fail, as when the slot is in use. A pipe that
 * has a checkpoint then takes the slot for its own, and any other passes the error on.
 */
export async function refuseOthersSlot({ source, settings, state, stores }: Services): Promise<void> {
  const checkpoint = await state.poller.head().catch(() => undefined);
  const slot = await source.session((session) => readSlot(session, settings.name));
  if (!slot || slot.lost) return;
  const deployment = checkpoint?.deployment ?? stores.deployment;
  await requireOwnSlot(source, { pipe: settings.name, timeoutMs: LOOK_MS }, deployment).catch((error: unknown) => {
    if (!checkpoint || hasCode(error, "SLOT_TAKEN")) throw error;
  });
}
