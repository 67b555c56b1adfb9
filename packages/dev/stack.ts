import { hash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { WalhouseError } from "../common/errors.ts";
import { linkedPipe } from "../settings/linked-pipe.ts";
import { type ClickhouseOptions, type LocalClickhouse, prepareClickhouse } from "./clickhouse.ts";
import { fetchPackages } from "./npm-packages.ts";
import { freePort, HOST } from "./ports.ts";
import { type PostgresSettings, preparePostgres, type ShutdownMode } from "./postgres.ts";
import { type NodeSite, nodeService } from "./service.ts";

const DATABASE = "walhouse";

export interface StackOptions {
  dir: string;
  postgresSettings?: PostgresSettings;
  clickhouse?: ClickhouseOptions;
}

export interface Stack {
  /** All that the other commands need in order to use this stack. */
  env: Record<string, string>;
  /** Resolves, and never rejects, when a server stops without being asked to. */
  crashed: Promise<WalhouseError>;
  stop(): Promise<void>;
  /** Restarts keep the port and the data. */
  postgres: { bin: string; restart(mode: ShutdownMode, whileDown?: () => void): Promise<void> };
  clickhouse: LocalClickhouse;
}

/** Starts Postgres, ClickHouse and the AWS stand-ins on loopback. The two databases keep their data in `dir`. */
export async function startStack(options: StackOptions): Promise<Stack> {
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

  const [fauxqsPort, dynalitePort] = await Promise.all([freePort(), freePort()]);
  const aws = nodeService(site, "aws", [`${fauxqsPort}`, `${dynalitePort}`], [fauxqsPort, dynalitePort]);
  const clickhouse = await prepareClickhouse(site, DATABASE, options.clickhouse);
  const prepared = preparePostgres(site, DATABASE, { settings: options.postgresSettings });

  async function stop(): Promise<void> {
    const postgres = await prepared.catch(() => undefined);
    // The stand-ins keep nothing, so they need no notice.
    await Promise.all([clickhouse.kill(), aws.stop("SIGKILL"), postgres?.stop("fast")]);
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
      WALHOUSE_CLICKHOUSE_URL: clickhouse.url,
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
    clickhouse,
  };
}
