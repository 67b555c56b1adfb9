import { execFile, spawnSync } from "node:child_process";

/** The first works for any user where user namespaces are allowed; the second for root where they are not. */
const WAYS = [["--map-root-user", "--net"], ["--net"]];
const way = WAYS.find((flags) => spawnSync("unshare", [...flags, "true"]).status === 0);

const NO_NAMESPACE =
  "`unshare --map-root-user --net` does not work here, and SST is never run with a network. " +
  "These tests need Linux with user namespaces; see docs/deploying.md.";

/** For `describe.skipIf`. Says why, since a skipped suite is easy to overlook. */
export function cannotGoOffline(suite) {
  if (!way) process.stderr.write(`Skipping ${suite}: ${NO_NAMESPACE}\n`);
  return !way;
}

/** Runs a command in an empty network namespace, with none of the user's environment or home folder. */
export function runOffline(command, { cwd, home, env = {} }) {
  if (!way) throw new Error(NO_NAMESPACE);
  const clean = { PATH: process.env.PATH, HOME: home, XDG_CONFIG_HOME: home, TMPDIR: home };
  const options = { cwd, env: { ...clean, AWS_EC2_METADATA_DISABLED: "true", ...env } };
  return new Promise((resolve) => {
    execFile("unshare", [...way, ...command], options, (error, stdout, stderr) =>
      resolve({ ok: !error, output: stdout + stderr }),
    );
  });
}
