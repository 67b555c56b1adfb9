import type { ChildProcess } from "node:child_process";

type Stdio = "ignore" | "pipe" | "inherit" | number;

export interface TetherOptions {
  stdio: [Stdio, Stdio, Stdio];
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  /** What the program's process group receives when its parent is gone. */
  orphanSignal?: "KILL" | "QUIT" | "TERM";
}

/**
 * Starts a program that cannot outlive this process. It has a process group of its own, so a signal to ours does not
 * reach it and we decide the order of shutdown.
 */
export function spawnTethered(
  command: string[],
  options: TetherOptions,
): { child: ChildProcess; exited: Promise<{ code: number | null; signal: NodeJS.Signals | null }> };
