import { fork } from "node:child_process";
import path from "node:path";
import { createInterface } from "node:readline";
import { REGION } from "./aws-mocks.ts";

/** Runs a stack's bundles as Lambda would: a process for each concurrent invocation, kept warm for the next. */
export class Lambda {
  /** Each line that a function printed, and each invocation that failed. */
  log = [];
  failures = [];
  #functions;
  #endpoints;
  #processes = [];
  #running = new Set();

  constructor(functions, endpoints) {
    this.#functions = functions;
    this.#endpoints = endpoints;
  }

  /** Resolves to `{ result }` or `{ error }`. */
  invoke(name, event) {
    const worker = this.#processes.find((found) => found.name === name && found.idle) ?? this.#start(name);
    const { arn, timeout } = this.#functions[name].lambda;
    const run = new Promise((resolve) => {
      Object.assign(worker, { idle: false, resolve });
      worker.child.send({ event, arn, timeoutMs: timeout * 1000 });
    }).then((reply) => {
      if (reply.error) this.failures.push({ name, ...reply.error });
      this.#running.delete(run);
      return reply;
    });
    this.#running.add(run);
    return run;
  }

  /** Waits for every invocation, and for those that they start. */
  async settle() {
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  async close() {
    for (const { child } of this.#processes) child.kill("SIGKILL");
    await this.settle();
  }

  #envOf(name) {
    const { lambda, build } = this.#functions[name];
    return {
      ...lambda.environment.variables,
      ...this.#endpoints,
      // What Lambda itself sets. The key's id tells the front who is calling.
      _HANDLER: lambda.handler,
      AWS_LAMBDA_FUNCTION_NAME: lambda.name,
      AWS_LAMBDA_FUNCTION_MEMORY_SIZE: lambda.memorySize,
      AWS_LAMBDA_INITIALIZATION_TYPE: "on-demand",
      AWS_REGION: REGION,
      AWS_ACCESS_KEY_ID: name,
      AWS_SECRET_ACCESS_KEY: "local",
      // Keeps the SDK away from the user's own AWS settings.
      HOME: build.folder,
    };
  }

  #start(name) {
    const options = { env: this.#envOf(name), cwd: this.#functions[name].build.folder, execArgv: [], silent: true };
    const child = fork(path.join(import.meta.dirname, "lambda-runtime.ts"), options);
    const worker = { name, child };
    for (const input of [child.stdout, child.stderr])
      createInterface({ input }).on("line", (line) => {
        if (!line.startsWith('{"lambdaReply":')) return void this.log.push({ name, line });
        worker.idle = true;
        worker.resolve(JSON.parse(line).lambdaReply);
      });
    child.on("close", () => {
      const lastLines = this.log.slice(-20).map(({ line }) => line);
      worker.idle = false;
      worker.resolve({ error: { errorType: "Runtime.ExitError", errorMessage: lastLines.join("\n") } });
    });
    this.#processes.push(worker);
    return worker;
  }
}
