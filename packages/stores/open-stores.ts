import { deployed } from "../aws/deployment.ts";
import { locateStores } from "./aws/location.ts";
import { embeddedStores } from "./embedded/embedded-stores.ts";
import type { Stores } from "./stores.ts";

type Methods = Record<string | symbol, (...args: unknown[]) => unknown>;

/** Stands for a store that is not loaded yet. That works because every method of a store is asynchronous. */
function onceLoaded<Store extends object>(load: () => Promise<Store>): Store {
  const forward =
    (method: string | symbol) =>
    async (...args: unknown[]) =>
      ((await load()) as Methods)[method]?.(...args);
  // With a `then`, it would be taken for a promise.
  const get = (own: Methods, key: string | symbol): unknown => own[key] ?? (key === "then" ? undefined : forward(key));
  return new Proxy({}, { get }) as Store;
}

/** The AWS SDK takes longer to import than all the rest, so only the first call on a store loads it. */
function lazyAwsStores(pipe: string, env: NodeJS.ProcessEnv): Stores {
  let loading: Promise<Stores> | undefined;
  const load = (): Promise<Stores> => {
    loading ??= import("./aws/aws-stores.ts").then(({ awsStores }) => awsStores(pipe, env));
    return loading;
  };
  return {
    deployment: locateStores(pipe, env).deployment,
    state: onceLoaded(async () => (await load()).state),
    queue: onceLoaded(async () => (await load()).queue),
    blobs: onceLoaded(async () => (await load()).blobs),
    provide: async () => (await load()).provide(),
    // A failure to load has reached the call that asked for it.
    close: () => void loading?.then((stores) => stores.close()).catch(() => {}),
  };
}

/** A stage's stores or the local stack's, if the environment names either; else the embedded ones. */
export const openStores = (pipe: string, env: NodeJS.ProcessEnv): Stores =>
  deployed("stateTable") || env.WALHOUSE_LOCAL ? lazyAwsStores(pipe, env) : embeddedStores(pipe, env);
