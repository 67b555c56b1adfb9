import { hostname } from "node:os";
import { resolve } from "node:path";
import type { Stores } from "../stores.ts";
import { FileBlobs } from "./file-blobs.ts";
import { Folder } from "./folder.ts";
import { SqliteQueue } from "./sqlite-queue.ts";
import { SqliteState } from "./sqlite-state.ts";

/** A pipe's stores in a local folder. Nothing is written there until `provide` is called. */
export function embeddedStores(pipe: string, env: NodeJS.ProcessEnv): Stores {
  const folder = new Folder(resolve(env.WALHOUSE_STATE_DIR || ".walhouse", "pipes", pipe));
  return {
    state: new SqliteState(folder),
    queue: new SqliteQueue(folder),
    blobs: new FileBlobs(folder),
    deployment: `the folder ${folder.path} on ${hostname()}`,
    provide: () => folder.create(),
    close: () => folder.close(),
  };
}
