// A pipe's stores in a local folder: SQLite for the state and the queue, and files for the blobs.

import { existsSync, readdirSync } from "node:fs";
import { hostname } from "node:os";
import { join, resolve } from "node:path";
import type { Stores } from "../stores.ts";
import { FileBlobs } from "./file-blobs.ts";
import { Folder, fileIdIn } from "./folder.ts";
import { SqliteQueue } from "./sqlite-queue.ts";
import { SqliteState } from "./sqlite-state.ts";

const pipesFolder = (env: NodeJS.ProcessEnv): string => resolve(env.WALHOUSE_STATE_DIR || ".walhouse", "pipes");

/** The names of the pipes that have a folder there. */
export const embeddedPipes = (env: NodeJS.ProcessEnv): string[] =>
  existsSync(pipesFolder(env)) ? readdirSync(pipesFolder(env)) : [];

/** Nothing is written to the folder until `provide` is called. */
export function embeddedStores(pipe: string, env: NodeJS.ProcessEnv): Stores {
  const folder = new Folder(join(pipesFolder(env), pipe));
  const before = "the folder ";
  const after = ` on ${hostname()}`;
  /** Only a folder on this machine can be looked at. */
  const pathOf = (deployment: string): string | undefined =>
    deployment.startsWith(before) && deployment.endsWith(after)
      ? deployment.slice(before.length, -after.length)
      : undefined;
  return {
    state: new SqliteState(folder),
    queue: new SqliteQueue(folder),
    blobs: new FileBlobs(folder),
    deployment: before + folder.path + after,
    isElsewhere(deployment) {
      const path = pathOf(deployment);
      return path !== undefined && ![undefined, fileIdIn(folder.path)].includes(fileIdIn(path));
    },
    isGone(deployment) {
      const path = pathOf(deployment);
      return path !== undefined && fileIdIn(path) === undefined;
    },
    erase: () => folder.erase(),
    provide: () => folder.create(),
    close: () => folder.close(),
  };
}
