import { WalhouseError } from "../core/errors.ts";
import { type Links, readLinks } from "./sst-links.ts";

/** What the `Walhouse` component tells a function, or the CLI under `sst shell`. Each gets only what it needs. */
export interface LinkedPipe<Text = string> {
  /** The component's name. It also marks a link as a pipe's. */
  walhouse?: Text;
  /** Tells this pipe from those of other stages and apps: in metrics, and in the owner mark of ClickHouse tables. */
  service?: Text;
  postgresUrl?: Text;
  clickhouseUrl?: Text;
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

/** A stage that release 0.1 deployed has a link for each value, until it is deployed again. */
const SEPARATE_LINKS: LinkedPipe = {
  service: "ServiceName",
  postgresUrl: "PostgresUrl",
  clickhouseUrl: "ClickhouseUrl",
  queueUrl: "QueueUrl",
  stateTable: "StateTableName",
  bucket: "BucketName",
  poller: "PollerName",
  "batch-sync": "BatchSyncName",
  "convert-default": "ConvertDefaultName",
  copy: "CopyName",
};

/** Another app may well have a secret named PostgresUrl, so one such link proves nothing. */
function fromSeparateLinks(links: Links): LinkedPipe {
  const pipe: LinkedPipe = Object.fromEntries(
    Object.entries(SEPARATE_LINKS).map(([key, name]) => [key, links[name]?.value]),
  );
  return pipe.service && pipe.stateTable && pipe.queueUrl ? pipe : {};
}

/** The pipe that WALHOUSE_PIPE names, or else the only one. It is empty where no pipe is linked. */
export function choosePipe(env: NodeJS.ProcessEnv): LinkedPipe {
  const links = readLinks(env);
  const pipes = Object.values(links).filter((link) => typeof link?.walhouse === "string") as LinkedPipe[];
  const wanted = env.WALHOUSE_PIPE;
  if (!wanted && pipes.length <= 1) return pipes[0] ?? fromSeparateLinks(links);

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
