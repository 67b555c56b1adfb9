// Runs the servers of the local stack, each in a process of its own that cannot outlive this one, with a log file.
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { WalhouseError } from "../common/errors.ts";
import { knock } from "./ports.ts";
import { spawnTethered, type TetherOptions } from "./tether.js";

const START_TIMEOUT_MS = 120_000;
const PROBE_INTERVAL_MS = 25;
const LOG_LINES_SHOWN = 8;

/** What every part of the stack is given. */
export interface Site {
  dir: string;
  onCrash(error: WalhouseError): void;
}

export interface NodeSite extends Site {
  /** Where `fetchPackages` put the npm packages that the servers import, unless they lie beside walhouse. */
  fetchedPackages: string | undefined;
}

export interface Program extends Pick<TetherOptions, "env" | "orphanSignal"> {
  /** Names the log file too. */
  name: string;
  command: string[];
}

export interface Service {
  /** Resolves once the server answers. Does nothing more if it is already running. */
  start(): Promise<void>;
  stop(signal: NodeJS.Signals): Promise<void>;
}

function launch({ dir }: Site, { name, command, ...options }: Program) {
  const logFile = `${dir}/${name}.log`;
  const log = fs.openSync(logFile, "a");
  const logStart = fs.fstatSync(log).size;
  const { child, exited } = spawnTethered(command, { ...options, cwd: dir, stdio: ["ignore", log, log] });
  fs.closeSync(log);

  const failure = (what: string): WalhouseError => {
    const text = fs.existsSync(logFile) ? fs.readFileSync(logFile).subarray(logStart).toString() : "";
    const tail = text.trim().split("\n").slice(-LOG_LINES_SHOWN).join(" | ");
    return new WalhouseError("LOCAL_STACK_FAILED", `The local ${name} ${what}. The end of ${logFile}: ${tail}`);
  };
  const isAlive = (): boolean => child.exitCode === null && child.signalCode === null;
  return { child, exited, failure, isAlive, state: "starting" as "starting" | "ready" | "stopping" };
}

export async function runToEnd(site: Site, program: Program): Promise<void> {
  const run = launch(site, program);
  if ((await run.exited).code !== 0) throw run.failure("failed");
}

/** A server in a process of its own. `probe` rejects until it is ready. */
export function defineService(site: Site, program: Program, probe: () => Promise<void>): Service {
  let current: ReturnType<typeof launch> | undefined;

  const answers = (): Promise<boolean> =>
    probe().then(
      () => true,
      () => false,
    );

  async function stop(signal: NodeJS.Signals): Promise<void> {
    if (!current) return;
    current.state = "stopping";
    current.child.kill(signal);
    await current.exited;
  }

  async function start(): Promise<void> {
    if (current?.isAlive()) return;
    const run = launch(site, program);
    current = run;
    const gone = run.exited.then(({ code, signal }) => {
      if (run.state === "ready") site.onCrash(run.failure(`stopped by itself (${signal ?? `exit code ${code}`})`));
    });
    const deadline = Date.now() + START_TIMEOUT_MS;
    while (!(await answers()) || !run.isAlive()) {
      if (!run.isAlive() || Date.now() > deadline) {
        await stop("SIGKILL");
        throw run.failure("did not start");
      }
      await Promise.race([gone, sleep(PROBE_INTERVAL_MS)]);
    }
    if (run.state === "starting") run.state = "ready";
  }

  return { start, stop };
}

/** It has this file's extension, which in the build is `.js`. The command's bundle lies in a folder beside this one. */
const sibling = (name: string): string =>
  path.join(import.meta.dirname, "../dev", name + path.extname(import.meta.filename));

/** The server that this folder's `<name>-server` script runs. It is ready once it listens on all of `ports`. */
export function nodeService(site: NodeSite, name: string, args: string[], ports: number[]): Service {
  const preload = site.fetchedPackages ? ["--import", pathToFileURL(sibling("resolve-fetched")).href] : [];
  const command = [process.execPath, ...preload, sibling(`${name}-server`), ...args];
  const env = { ...process.env, WALHOUSE_FETCHED_PACKAGES: site.fetchedPackages };
  return defineService(site, { name, command, env }, async () => {
    await Promise.all(ports.map(knock));
  });
}
