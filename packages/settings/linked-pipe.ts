// SST's own SDK reads the same three places. It is not used, because walhouse must also run where `sst` is not installed.

import { createDecipheriv } from "node:crypto";
import { readFileSync } from "node:fs";
import { WalhouseError } from "../common/errors.ts";

/** The properties of each link, by the link's name. */
export type Links = Record<string, Record<string, unknown> | undefined>;

const PREFIX = "SST_RESOURCE_";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** A link that is not JSON is someone else's variable, and must not stop a command. */
function parse(json: string | undefined): Links | undefined {
  try {
    return JSON.parse(json ?? "") ?? undefined;
  } catch {
    return undefined;
  }
}

/** SST seals a function's links with AES-GCM under a nonce of zeros, and appends the tag. */
function unseal(file: string, base64Key: string): string {
  const sealed = readFileSync(file);
  const decipher = createDecipheriv("aes-256-gcm", Buffer.from(base64Key, "base64"), Buffer.alloc(NONCE_BYTES));
  decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
  return Buffer.concat([decipher.update(sealed.subarray(0, -TAG_BYTES)), decipher.final()]).toString();
}

/** A function has its links in a file in its bundle. A command under `sst shell` has the app's in its environment. */
function readLinks(env: NodeJS.ProcessEnv): Links {
  const variables = Object.keys(env).filter((name) => name.startsWith(PREFIX));
  return {
    ...Object.fromEntries(variables.map((name) => [name.slice(PREFIX.length), parse(env[name])])),
    ...parse(env.SST_RESOURCES_JSON),
    ...(env.SST_KEY_FILE && env.SST_KEY ? parse(unseal(env.SST_KEY_FILE, env.SST_KEY)) : {}),
  };
}

/** What the `Walhouse` component tells a function, or the CLI under `sst shell`. Each gets only what it needs. */
export interface LinkedPipe<Text = string> {
  /** The component's name. It also marks a link as a pipe's. */
  walhouse?: Text;
  /** Tells this pipe from those of other stages and apps: in metrics, and in the owner mark of ClickHouse tables. */
  service?: Text;
  postgresUrl?: Text;
  clickhouseUrl?: Text;
  hashKey?: Text;
  queueUrl?: Text;
  tickQueueUrl?: Text;
  stateTable?: Text;
  bucket?: Text;
  /** As JSON, with the paths of CA files relative to the app's root. */
  settings?: Text;
  /** The function that holds this link. */
  self?: Text;
  poller?: Text;
  "batch-sync"?: Text;
  "convert-default"?: Text;
  copy?: Text;
}

/** The pipe that WALHOUSE_PIPE names, or else the only one. It is empty where no pipe is linked. */
export function choosePipe(env: NodeJS.ProcessEnv): LinkedPipe {
  const pipes = Object.values(readLinks(env)).filter((link) => typeof link?.walhouse === "string") as LinkedPipe[];
  const wanted = env.WALHOUSE_PIPE;
  if (!wanted && pipes.length <= 1) return pipes[0] ?? {};

  const named = pipes.find((pipe) => pipe.walhouse === wanted);
  if (named) return named;
  const names = pipes.map((pipe) => String(pipe.walhouse)).sort();
  const choice =
    names.length > 0 ? `it must be one of ${names.join(", ")}` : "no pipe is linked: run this under `sst shell`";
  throw new WalhouseError("ENVIRONMENT_INVALID", `WALHOUSE_PIPE is ${wanted || "not set"}, but ${choice}`);
}

const chosen = new WeakMap<NodeJS.ProcessEnv, LinkedPipe>();

/** `choosePipe`, once for each environment. */
export function linkedPipe(env: NodeJS.ProcessEnv): LinkedPipe {
  const pipe = chosen.get(env) ?? choosePipe(env);
  chosen.set(env, pipe);
  return pipe;
}

/**
 * A value of the deployed pipe, or undefined anywhere else. A function sees only the values that the component gives
 * it; a command under `sst shell` sees all of them.
 */
export function deployed(key: keyof LinkedPipe, env = process.env): string | undefined {
  const pipe = linkedPipe(env);
  // A function's link is sealed into its code before the function has a name.
  return key === pipe.self ? env.AWS_LAMBDA_FUNCTION_NAME : pipe[key];
}
