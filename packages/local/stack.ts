import { hash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { WalhouseError } from "../core/errors.ts";
import { linkedPipe } from "../system/linked-pipe.ts";
import { fetchPackages } from "./npm-packages.ts";
import { freePort, HOST, knock } from "./ports.ts";
import { type PostgresSettings, preparePostgres, type ShutdownMode } from "./postgres.ts";
import { defineService, type Service, type Site } from "./service.ts";

const DATABASE = "walhouse";

// Each running ClickHouse query holds one of Node's pool threads, of which there are four unless told otherwise.
const CONCURRENT_QUERIES = 64;

export interface Stack {
  /** All that the other commands need in order to use this stack. */
  env: Record<string, string>;
  /** Resolves, and never rejects, when a server stops without being asked to. */
  crashed: Promise<WalhouseError>;
  stop(): Promise<void>;
  /** Restarts keep the port and the data. */
  postgres: { bin: string; restart(mode: ShutdownMode, whileDown?: () => void): Promise<void> };
  clickhouse: { kill(): Promise<void>; start(): Promise<void> };
}

/** It has this file's extension, which in the build is `.js`. The command's bundle lies in a folder beside this one. */
const sibling = (name: string): string =>
  path.join(import.meta.dirname, "../local", name + path.extname(import.meta.filename));

type NodeSite = Site & { fetchedPackages: string | undefined };

function nodeService(site: NodeSite, name: string, ports: number[], args: string[] = [], env = {}): Service {
  const preload = site.fetchedPackages ? ["--import", pathToFileURL(sibling("resolve-fetched")).href] : [];
  const command = [process.execPath, ...preload, sibling(`${name}-server`), ...ports.map(String), ...args];
  const fullEnv = { ...process.env, ...env, WALHOUSE_FETCHED_PACKAGES: site.fetchedPackages };
  return defineService(site, { name, command, env: fullEnv }, async () => {
    await Promise.all(ports.map(knock));
  });
}

/** Starts Postgres, ClickHouse and the AWS stand-ins on loopback. The two databases keep their data in `dir`. */
export async function startStack(options: { dir: string; postgresSettings?: PostgresSettings }): Promise<Stack> {
  // A linked pipe's URLs come before those of the environment, so the demo would migrate the real database.
  if (linkedPipe(process.env).service)
    throw new WalhouseError(
      "ENVIRONMENT_INVALID",
      "A deployed pipe is linked. Start the local stack outside `sst shell`",
    );
  const crash = Promise.withResolvers<WalhouseError>();
  const site: NodeSite = {
    dir: path.resolve(options.dir),
    onCrash: crash.resolve,
    fetchedPackages: await fetchPackages(),
  };
  fs.mkdirSync(site.dir, { recursive: true });

  const [clickhousePort, fauxqsPort, dynalitePort] = await Promise.all([freePort(), freePort(), freePort()]);
  const clickhouse = nodeService(site, "clickhouse", [clickhousePort], [path.join(site.dir, "clickhouse"), DATABASE], {
    UV_THREADPOOL_SIZE: String(CONCURRENT_QUERIES),
  });
  const aws = nodeService(site, "aws", [fauxqsPort, dynalitePort]);
  const prepared = preparePostgres(site, DATABASE, { settings: options.postgresSettings });

  async function stop(): Promise<void> {
    const postgres = await prepared.catch(() => undefined);
    // ClickHouse has written an insert by the time it answers, and the stand-ins keep nothing, so neither needs notice.
    await Promise.all([clickhouse.stop("SIGKILL"), aws.stop("SIGKILL"), postgres?.stop("fast")]);
  }

  const starts = await Promise.allSettled([prepared.then((it) => it.start()), clickhouse.start(), aws.start()]);
  const failure = starts.find((start) => start.status === "rejected");
  if (failure) {
    await stop();
    throw failure.reason;
  }

  const postgres = await prepared;
  return {
    env: {
      WALHOUSE_POSTGRES_URL: postgres.url,
      WALHOUSE_CLICKHOUSE_URL: `http://${HOST}:${clickhousePort}/${DATABASE}`,
      WALHOUSE_LOCAL: "true",
      WALHOUSE_LOCAL_ID: hash("sha1", site.dir).slice(0, 8),
      AWS_REGION: "us-east-1",
      AWS_ACCESS_KEY_ID: "local",
      AWS_SECRET_ACCESS_KEY: "local",
      AWS_EC2_METADATA_DISABLED: "true",
      AWS_ENDPOINT_URL_SQS: `http://${HOST}:${fauxqsPort}`,
      AWS_ENDPOINT_URL_S3: `http://${HOST}:${fauxqsPort}`,
      AWS_ENDPOINT_URL_DYNAMODB: `http://${HOST}:${dynalitePort}`,
    },
    crashed: crash.promise,
    stop,
    postgres: {
      bin: postgres.bin,
      async restart(mode, whileDown) {
        await postgres.stop(mode);
        whileDown?.();
        await postgres.start();
      },
    },
    clickhouse: { kill: () => clickhouse.stop("SIGKILL"), start: () => clickhouse.start() },
  };
}
