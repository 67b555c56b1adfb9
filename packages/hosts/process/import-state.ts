// `walhouse import`: a stage takes over the state of a pipe that ran in one process, and so its slot and its tables.

import { WalhouseError } from "../../common/errors.ts";
import { someNames } from "../../common/finding.ts";
import { newId } from "../../common/ids.ts";
import { slicesOf } from "../../common/lists.ts";
import { changeControl, refuseOthersSlot, untilFree } from "../../engine/capture/release.ts";
import { liftedBy } from "../../features/withholding/lifting.ts";
import { deployed } from "../../settings/linked-pipe.ts";
import { parseSettings } from "../../settings/schema.ts";
import { qualified } from "../../settings/table-names.ts";
import { embeddedStores } from "../../state/embedded/embedded-stores.ts";
import type { StateStore, StoredDocument } from "../../state/stores.ts";
import { notSetUp, requireSetUp, savedCatalog, savedTables, withWritersLocked } from "../../tools/saved-state.ts";
import type { PipeServices } from "../services.ts";
import { isOwnClickhouse, isOwnPostgres } from "./recognize.ts";

export interface ImportReport {
  /** The tables that carry on. */
  tables: string[];
}

const refusal = (message: string): WalhouseError => new WalhouseError("IMPORT_REFUSED", message);

/** The poller's document goes last, and the operator's is changed on its way. The rest says nothing of the new place. */
const HANDLED_APART = /^(poller$|control$|spare#|error#|heartbeat#|alerts#)/;
const ITEMS_AT_ONCE = 200;

async function requireFit(from: PipeServices, to: PipeServices): Promise<void> {
  const [checkpoint, { config }] = await Promise.all([from.state.poller.head(), from.readControl()]);
  if (!checkpoint) throw notSetUp(from);
  if (!(await isOwnPostgres(to, checkpoint, true)) || !(await isOwnClickhouse(from, config?.clickhouseId, false)))
    throw refusal("The URLs here lead to other databases than those of the pipe in that folder");
  await refuseOthersSlot(from);
  const parked = (await savedTables(from)).filter((table) => table.parked).map(({ source }) => qualified(source));
  if (parked.length > 0)
    throw refusal(`Changes to ${someNames(parked)} are parked there. Mend that, and run \`walhouse sync\` there`);
  if ((await from.stores.queue.depth()) > 0)
    throw refusal("Changes are still queued there. Stop `walhouse run`, and run `walhouse sync` there");
  // Anywhere but on a stage, the folder's settings come with its state.
  const stored = config && deployed("settings", to.env) && parseSettings(JSON.parse(config.settings));
  const lifted = stored ? liftedBy(stored, to.settings, (await savedCatalog(from)).entries) : [];
  if (lifted.length > 0)
    throw refusal(`The deployed settings let in what the pipe withholds: ${lifted.join(", ")}. Deploy its own first`);
}

async function copyDocument(to: StateStore, id: string, document: StoredDocument, leaseMs: number): Promise<void> {
  const holder = newId();
  const claim = () => ({ holder, untilMs: Date.now() + leaseMs });
  await untilFree(() => to.acquire(id, claim(), Date.now()));
  const isSaved = await to.commit(id, claim(), document).finally(() => to.release(id, holder));
  if (!isSaved) throw refusal("This stage has a later state of its own");
}

async function copyState(from: StateStore, to: StateStore, leaseMs: number): Promise<void> {
  const ids = (await from.ids()).filter((id) => !HANDLED_APART.test(id));
  for (const some of slicesOf(ids, ITEMS_AT_ONCE)) {
    const items = await from.getItems(some);
    await to.putItems(items);
    for (const id of some.filter((each) => !items.has(each))) {
      const document = await from.read(id);
      if (document) await copyDocument(to, id, document, leaseMs);
    }
  }
}

/**
 * The stage's functions do nothing until its poller has a checkpoint, and the folder is marked as torn down before that.
 * So the two never both run, and an import that was cut short can be repeated.
 */
export async function importState(to: PipeServices, folder: string): Promise<ImportReport> {
  const from = to.another({
    settings: to.settings,
    openStores: (pipe) => embeddedStores(pipe, { WALHOUSE_STATE_DIR: folder }),
  });
  const move = (): Promise<ImportReport | "busy"> =>
    to.state.poller.lock(async (claim, own) => {
      if (own) throw refusal(`Pipe ${to.settings.name} has a state here already`);
      await requireFit(from, to);
      await copyState(from.stores.state, to.stores.state, to.tuning.leaseMs);
      const wanted = await from.readControl();
      await changeControl(to, () => ({ ...wanted, tornDown: undefined, owner: wanted.owner ?? to.settings.name }));
      await changeControl(from, (control) => ({ ...control, tornDown: true }));
      const checkpoint = (await from.stores.state.read("poller")) as StoredDocument;
      if (!(await to.stores.state.commit("poller", claim(), checkpoint)))
        throw new WalhouseError("LEASE_LOST", "The stage's poller has taken its lease back. Import again");
      await to.state.lastErrors.delete(["poller"]);
      return {
        tables: (await savedTables(to)).flatMap(({ source, stopped }) => (stopped ? [] : qualified(source))).sort(),
      };
    });
  try {
    // This also fails, before anything is made, if the folder has no pipe of this name.
    await requireSetUp(from);
    if (from.stores.deployment === to.stores.deployment)
      throw refusal("That folder is this pipe's own. Run this under `sst shell`");
    await to.stores.provide();
    return await untilFree(() => from.state.poller.lock(() => withWritersLocked(from, () => untilFree(move))));
  } finally {
    await from.close();
  }
}
