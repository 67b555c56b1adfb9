import { execFileSync } from "node:child_process";
import path from "node:path";
import { ROOT } from "./bundle.ts";

function evaluateIn(file, expression, env, cwd) {
  const script = `const it = await import(${JSON.stringify(path.join(ROOT, file))}); console.log(JSON.stringify(${expression}))`;
  return JSON.parse(execFileSync(process.execPath, ["--eval", script], { env, cwd, encoding: "utf8", stdio: "pipe" }));
}

/** The pipe's values, as a process with only this environment finds them. */
export const linkedIn = (env, cwd) =>
  evaluateIn("packages/settings/linked-pipe.ts", "it.linkedPipe(process.env)", env, cwd);

export const settingsIn = (env, cwd) =>
  evaluateIn("packages/settings/file.ts", "it.findSettings(process.env)", env, cwd);

export const linkedToFunction = ({ lambda, build }) => linkedIn(lambda.environment.variables, build.folder);

/** Every link of a function, as SST's own SDK reads them. */
export const linksBySst = ({ lambda, build }) =>
  evaluateIn(
    "node_modules/sst/dist/resource/node.js",
    "{ ...it.Resource }",
    lambda.environment.variables,
    build.folder,
  );
