import { deployed } from "../aws/deployment.ts";
import { awsStores } from "./aws/aws-stores.ts";
import { embeddedStores } from "./embedded/embedded-stores.ts";
import type { Stores } from "./stores.ts";

/** A stage's stores or the local stack's, if the environment names either; else the embedded ones. */
export const openStores = (pipe: string, env: NodeJS.ProcessEnv): Stores =>
  deployed("stateTable") || env.WALHOUSE_LOCAL ? awsStores(pipe, env) : embeddedStores(pipe, env);
