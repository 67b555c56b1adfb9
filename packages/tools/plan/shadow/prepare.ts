import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import pg from "pg";
import { findPrograms } from "../../../dev/postgres-bin.ts";
import { clientConfig } from "../../../postgres/connection/config.ts";
import { postgresError } from "../../../postgres/connection/errors.ts";
import type { Source } from "../../../postgres/connection/source.ts";
import type { Settings } from "../../../settings/schema.ts";
import { qualified } from "../../../settings/table-names.ts";
import { hireJanitor } from "./janitor.ts";
import { borrowShadow } from "./lent-shadow.ts";
import { dumpSchema, libpqEnv, unreadableTables } from "./programs.ts";
import { type RestoreFailure, restoreSchema } from "./restore.ts";
import { ScriptRunner } from "./script-runner.ts";
import { type Shadow, SOURCE_FACTS, type SourceFacts, shadowConfig, startShadow } from "./shadow.ts";

export interface ShadowRequest {
  settings: Settings;
  source: Source;
  postgresUrl: string;
  shadowUrl?: string;
  signal?: AbortSignal;
}

export interface PreparedShadow {
  shadow: Shadow;
  facts: SourceFacts;
  /** A connection with the source's settings, and none of walhouse's own. */
  client: pg.Client;
  /** What it lacks of the source's schema. */
  failures: RestoreFailure[];
  unreadable: string[];
}

/** Makes the shadow, and gives it the source's schema. All that must be undone goes onto `cleanUp`. */
export async function prepareShadow(request: ShadowRequest, cleanUp: AsyncDisposableStack): Promise<PreparedShadow> {
  const { settings, source, postgresUrl, shadowUrl, signal } = request;
  const facts = await source.session((session) => session.one<SourceFacts>(SOURCE_FACTS));
  const unreadable = await source.session(unreadableTables);
  const bin = await findPrograms(facts.major, shadowUrl ? "client" : "server");
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-plan-"));
  // It waits for the other janitor, which needs a file in the folder.
  cleanUp.use(hireJanitor(["/bin/sh", "-c", 'sleep 1; rm -rf "$0"', dir]));
  cleanUp.defer(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));

  const site = { dir, bin, facts, cleanUp };
  const env = libpqEnv(clientConfig(postgresUrl, settings.tls.postgresCa), dir);
  const both = [
    shadowUrl ? borrowShadow(shadowUrl, site) : startShadow(site),
    dumpSchema(bin, env, unreadable, signal),
  ] as const;
  await Promise.allSettled(both);
  const [shadow, dump] = await Promise.all(both);

  signal?.throwIfAborted();
  const client = new pg.Client(shadowConfig(shadow.url)).on("error", () => {});
  const hangUp = (): void => void client.connection.stream.destroy();
  cleanUp.defer(hangUp);
  signal?.addEventListener("abort", hangUp, { once: true });
  await client.connect().catch((error: unknown) => Promise.reject(postgresError(error)));
  const failures = await restoreSchema(new ScriptRunner(client), dump);
  const likeSource = "SELECT set_config('search_path', $1, false), set_config('TimeZone', $2, false)";
  await client.query(likeSource, [facts.searchPath, facts.timeZone]);
  return { shadow, facts, client, failures, unreadable: unreadable.map(qualified) };
}
