// Starts and stops the local stack. Its engines are several times the size of all else, so installing walhouse does
// not install them: they are fetched at the first start.

import { hash } from "node:crypto";
import fs from "node:fs";
import { createRequire, findPackageJSON } from "node:module";
import path from "node:path";
import { WalhouseError } from "../common/errors.ts";
import { linkedPipe } from "../settings/linked-pipe.ts";
import { type ClickhouseOptions, type LocalClickhouse, prepareClickhouse } from "./clickhouse.ts";
import { cacheFolder } from "./conda.js";
import { freePort, HOST } from "./ports.ts";
import { type PostgresSettings, preparePostgres, type ShutdownMode } from "./postgres.ts";
import { type NodeSite, nodeService } from "./service.ts";
import { spawnTethered } from "./tether.js";

const PACKAGES = ["chdb", "dynalite", "fauxqs", "ffi-rs"];

/** The checkout's, or the build's copy of it. */
const LOCK_FILE = new URL("../../package-lock.json", import.meta.url);

// The flags overrule what an npm script or an .npmrc may have set. Native libraries are optional dependencies.
const INSTALL = ["npm", "install", "--global=false", "--package-lock", "--include=optional", "--ignore-scripts"];
const QUIETLY = ["--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"];

type Versions = Record<string, string>;

function pinnedVersions(): Versions {
  const { devDependencies } = createRequire(import.meta.url)("walhouse/package.json");
  return Object.fromEntries(PACKAGES.map((name) => [name, devDependencies[name]]));
}

function installedVersion(name: string): string | undefined {
  try {
    return JSON.parse(fs.readFileSync(findPackageJSON(name, import.meta.url) ?? "", "utf8")).version;
  } catch {
    return undefined;
  }
}

/** The folder gets its name last, so an interrupted install is never taken for a finished one. */
async function install(dependencies: Versions, home: string): Promise<void> {
  const specs = Object.entries(dependencies).map(([name, version]) => `${name}@${version}`);
  console.error(`The local stack needs ${specs.join(", ")}. Installing them with npm in ${home}: about 600 MB, once.`);
  fs.mkdirSync(path.dirname(home), { recursive: true });
  const draft = fs.mkdtempSync(`${home}.`);
  const discard = (): void => fs.rmSync(draft, { recursive: true, force: true, maxRetries: 5 });
  process.once("exit", discard);
  try {
    fs.writeFileSync(path.join(draft, "package.json"), JSON.stringify({ private: true, dependencies }));
    // npm keeps the versions and checksums of what these packages depend on, and drops the rest of the file.
    fs.copyFileSync(LOCK_FILE, path.join(draft, "package-lock.json"));
    const command = [...INSTALL, ...QUIETLY, "--prefix", draft];
    const { code } = await spawnTethered(command, { cwd: draft, stdio: ["ignore", 2, 2] }).exited;
    if (code !== 0) {
      const fix = `Mend what npm names above, or add them to your project with \`npm install -D ${specs.join(" ")}\``;
      throw new WalhouseError("PROGRAM_MISSING", `npm could not install the local stack's packages. ${fix}`);
    }
    fs.renameSync(draft, home);
  } catch (error) {
    // Another process may have finished first, and its install is as good as ours.
    if (!fs.existsSync(home)) throw error;
  } finally {
    process.off("exit", discard);
    discard();
  }
}

/**
 * The folder in the user's cache that has the packages, which are installed there on first use. Nothing, if they are
 * beside walhouse already, as in a checkout.
 */
export async function fetchPackages(): Promise<string | undefined> {
  const versions = pinnedVersions();
  if (PACKAGES.every((name) => installedVersion(name) === versions[name])) return undefined;
  const id = hash("sha1", JSON.stringify([versions, process.platform, process.arch])).slice(0, 8);
  const home = path.join(cacheFolder(), `local-stack-${id}`);
  if (!fs.existsSync(home)) await install(versions, home);
  return home;
}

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
