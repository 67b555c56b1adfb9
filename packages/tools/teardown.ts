import { hasCode, WalhouseError } from "../common/errors.ts";
import {
  type ClearedSource,
  changeControl,
  clearSource,
  refuseOthersSlot,
  untilFree,
} from "../engine/capture/release.ts";
import type { Services } from "../engine/extensions.ts";
import type { Queue } from "../state/stores.ts";
import { withWritersLocked } from "./saved-state.ts";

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

/** A mark stays, which keeps a scheduled poller from starting over. So do the settings, for a `setup` that finds no file. */
const markTornDown = (services: Services): Promise<void> =>
  changeControl(services, ({ config, owner }) => ({
    tornDown: true,
    owner,
    config: config && { settings: config.settings, addresses: {} },
  }));

/** `dropSource` runs while no poller can. */
async function clearStores(services: Services, dropSource: () => Promise<unknown>): Promise<void> {
  const { state, stores } = services;
  await markTornDown(services);
  await untilFree(() =>
    state.poller.lock(async () => {
      await dropSource();
      await withWritersLocked(services, () => state.clear());
    }),
  );
  await emptyQueue(stores.queue);
  await stores.blobs.discard("", AFTER_EVERY_KEY);
}

async function discardDamaged(services: Services): Promise<void> {
  const { stores } = services;
  if (stores.erase) return stores.erase();
  await stores.state.delete(await stores.state.ids());
  await clearStores(services, async () => {});
}

/** Drops the slot, the publications and the state. */
export async function teardown(services: Services): Promise<TeardownReport> {
  const { stores, settings, source } = services;
  await refuseOthersSlot(services, (deployment) => stores.isGone?.(deployment) ?? false);
  let dropping: Promise<ClearedSource> | undefined;
  const dropSource = (): Promise<ClearedSource> => {
    dropping ??= source.session((session) => clearSource(session, settings.name));
    return dropping;
  };
  try {
    await clearStores(services, dropSource);
  } catch (error) {
    // The slot is what can fill a disk, so it goes even if the stores are gone, damaged or out of reach.
    const { foundAny } = await dropSource();
    if (!hasCode(error, "NOT_SET_UP", "STATE_DAMAGED")) throw error;
    // A damaged state cannot say which database is the pipe's, so the database must.
    if (error.code === "STATE_DAMAGED" && !foundAny)
      throw new WalhouseError(
        "DATABASE_MISMATCH",
        `${error.message}, and this database has no slot or publication of pipe ${settings.name}. If those are gone already, delete the state`,
      );
    if (error.code === "STATE_DAMAGED") await discardDamaged(services);
  }
  return { publicationsLeft: (await dropSource()).publicationsLeft };
}
