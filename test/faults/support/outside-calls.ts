import { AsyncLocalStorage } from "node:async_hooks";
import { S3Client } from "@aws-sdk/client-s3";
import { SQSClient } from "@aws-sdk/client-sqs";
import { DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";
import { onTestFinished } from "vitest";
import { Target } from "../../../packages/clickhouse/target.ts";
import { WalhouseError } from "../../../packages/common/errors.ts";
import { Host } from "../../../packages/hosts/process/host.ts";
import { Session } from "../../../packages/postgres/connection/session.ts";

/** The first request of a batch stands for it. */
function describeCommand({ constructor: { name }, input }) {
  const [batch] = Object.values(input.RequestItems ?? {});
  const [request] = batch?.Keys ?? batch ?? [];
  const key = input.Key ?? request?.PutRequest?.Item ?? request?.DeleteRequest?.Key ?? request;
  return [name, request?.DeleteRequest && "delete", key?.sk, input.UpdateExpression].filter(Boolean).join(" ");
}

/** Every way out of the pipeline. */
const EXITS = [
  ["postgres", Session, ["query", "copyOut"], String],
  ["clickhouse", Target, ["query", "command", "insert"], String],
  ["dynamodb", DynamoDBDocumentClient, ["send"], describeCommand],
  ["sqs", SQSClient, ["send"], describeCommand],
  ["s3", S3Client, ["send"], describeCommand],
  ["lambda", Host, ["call", "callWorker", "start"], String],
];

/** Sends each outside call to `around({ service, text, request, client }, proceed)`. Returns a function that ends this. */
export function interceptCalls(around) {
  const undo = [];
  for (const [service, { prototype }, methods, describe] of EXITS) {
    for (const method of methods) {
      const original = prototype[method];
      prototype[method] = async function (request, ...rest) {
        // A row handler would otherwise run in the context of whoever opened the pooled connection.
        const bound = rest.map((value) => (typeof value === "function" ? AsyncLocalStorage.bind(value) : value));
        return around({ service, text: describe(request), request, client: this }, () =>
          original.call(this, request, ...bound),
        );
      };
      undo.push(() => Object.assign(prototype, { [method]: original }));
    }
  }
  const stop = () => {
    for (const restore of undo.splice(0)) restore();
  };
  onTestFinished(stop);
  return stop;
}

/** Ends leases, as if their time had run out. */
export async function lapseLeases({ stores: { state } }, ids = ["poller", "batch-sync", "copy"]) {
  await Promise.all(ids.map((id) => state.acquire(id, { holder: "nobody", untilMs: 0 }, Number.MAX_SAFE_INTEGER)));
}

/** What every call throws once a command counts as killed. No retry waits for it to pass. */
export const killed = () => Object.assign(new WalhouseError("AWS_REJECTED", "killed"), { $fault: "client" });
