import { toProblem, WalhouseError } from "../packages/common/errors.ts";

/** Calls in both directions over a process's IPC channel. */
export function connect(channel, answer) {
  const waiting = new Map();
  let next = 0;
  channel.on("message", ({ id, request, result, problem }) => {
    if (request) {
      Promise.try(answer, ...request).then(
        (value) => channel.send({ id, result: value }),
        (error) => channel.send({ id, problem: toProblem(error) }),
      );
    } else if (problem) waiting.get(id).reject(new WalhouseError(problem.code, problem.message));
    else waiting.get(id).resolve(result);
  });
  return (...request) => {
    waiting.set(++next, Promise.withResolvers());
    channel.send({ id: next, request });
    return waiting.get(next).promise;
  };
}
