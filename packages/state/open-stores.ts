import { deployed } from "../settings/linked-pipe.ts";
import { locateStores } from "./aws/location.ts";
import { embeddedStores } from "./embedded/embedded-stores.ts";
import type { Stores } from "./stores.ts";

type Method = (...args: unknown[]) => Promise<unknown>;

/** Stands for a store that is not loaded yet. The type of `methods` sees to it that none is left out. */
function onceLoaded<Store>(load: () => Promise<Store>, methods: Record<keyof Store, true>): Store {
  const forward =
    (name: keyof Store): Method =>
    async (...args) => {
      const store = await load();
      return (store[name] as Method).apply(store, args);
    };
  return Object.fromEntries(Object.keys(methods).map((name) => [name, forward(name as keyof Store)])) as Store;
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
    state: onceLoaded(async () => (await load()).state, {
      read: true,
      acquire: true,
      renew: true,
      commit: true,
      release: true,
      getItems: true,
      putItems: true,
      delete: true,
      ids: true,
    }),
    queue: onceLoaded(async () => (await load()).queue, {
      send: true,
      receive: true,
      delete: true,
      hide: true,
      depth: true,
    }),
    blobs: onceLoaded(async () => (await load()).blobs, {
      put: true,
      get: true,
      list: true,
      discard: true,
      delete: true,
    }),
    provide: async () => (await load()).provide(),
    // A failure to load has reached the call that asked for it.
    close: () => void loading?.then((stores) => stores.close()).catch(() => {}),
  };
}

export const usesAwsStores = (env: NodeJS.ProcessEnv): boolean =>
  Boolean(deployed("stateTable", env) || env.WALHOUSE_LOCAL);

/** A stage's stores or the local stack's, if the environment names either; else the embedded ones. */
export const openStores = (pipe: string, env: NodeJS.ProcessEnv): Stores =>
  usesAwsStores(env) ? lazyAwsStores(pipe, env) : embeddedStores(pipe, env);
