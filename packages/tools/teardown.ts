import { hasCode } from "../common/errors.ts";
import { changeControl, clearSource, refuseOthersSlot, untilFree } from "../engine/capture/release.ts";
import type { Services } from "../engine/services.ts";
import type { Queue } from "../state/stores.ts";

const AFTER_EVERY_KEY = "~";
const HIDE_SECONDS = 30;

/**
 * SQS's own purge goes on for a minute, and could take the messages of a pipe that is set up again. A message that is
 * hidden now stays behind, and is skipped as older than any later epoch.
 */
async function emptyQueue(queue: Queue): Promise<void> {
  while ((await queue.depth()) > 0) {
    const messages = await queue.receive(HIDE_SECONDS);
    if (messages.length === 0) return;
    await queue.delete(messages);
  }
}

export interface TeardownReport {
  /** Those that belong to another role, or have filters. */
  publicationsLeft: string[];
}

/** Drops the slot, the publications and the state. Only a mark stays, which keeps a scheduled poller from starting over. */
export async function teardown(services: Services): Promise<TeardownReport> {
  const { state, stores, settings, source } = services;
  await refuseOthersSlot(services);
  let publicationsLeft: string[] = [];
  const clear = async (): Promise<void> => {
    publicationsLeft = await source.session((session) => clearSource(session, settings.name));
  };
  try {
    await changeControl(services, () => ({ tornDown: true }));
  } catch (error) {
    // The slot is what can fill a disk, so it goes even if the stack is gone or out of reach.
    await clear();
    if (hasCode(error, "NOT_SET_UP")) return { publicationsLeft };
    throw error;
  }
  await untilFree(() =>
    state.poller.lock(async () => {
      await clear();
      await untilFree(() => state.sync.lock(() => untilFree(() => state.copy.lock(() => state.clear()))));
    }),
  );
  await emptyQueue(stores.queue);
  await stores.blobs.discard("", AFTER_EVERY_KEY);
  return { publicationsLeft };
}
