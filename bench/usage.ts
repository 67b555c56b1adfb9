import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { S3Client } from "@aws-sdk/client-s3";
import { SQSClient } from "@aws-sdk/client-sqs";
import { quietTelemetry } from "../packages/cli/terminal.ts";
import { Host } from "../packages/pipeline/api/host.ts";
import { listed, seconds } from "./measure.ts";
import { addSales, checkEqual, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const MINUTES = 10;
const MINUTES_A_MONTH = 43_800;

/** 100 GB a month, at 150 bytes a row. */
const BUSY_ROWS = 15_000;

const units = (value, bytesPerUnit) => Math.max(1, Math.ceil(JSON.stringify(value ?? "").length / bytesPerUnit));

const itemUnits = (item, bytesPerUnit) => Math.ceil(((item.bytes?.B.length ?? 0) + 100) / bytesPerUnit);

/** What AWS would bill for one call. */
function billed({ constructor: { name }, input }, output) {
  if (name === "GetItemCommand") return ["DynamoDB read units", units(output.Item, 4096)];
  if (name === "UpdateItemCommand") return ["DynamoDB write units", units(output.Attributes, 1024)];
  const eachItem = (byTable, bytesPerUnit) =>
    Object.values(byTable)
      .flat()
      .reduce((sum, item) => sum + itemUnits(item.PutRequest?.Item ?? item, bytesPerUnit), 0);
  if (name === "BatchGetItemCommand") return ["DynamoDB read units", eachItem(output.Responses, 4096)];
  if (name === "BatchWriteItemCommand") return ["DynamoDB write units", eachItem(input.RequestItems, 1024)];
  if (name.includes("Message")) return ["SQS requests", units(input.MessageBody ?? output.Messages, 65_536)];
  return [name === "GetObjectCommand" ? "S3 GET" : "S3 PUT", 1];
}

/** Fires the three schedules as the stack does, once for each minute. Every invocation gets new connections. */
async function countMinutes(pipe, rows) {
  const totals = {};
  const add = (name, value) => {
    totals[name] = (totals[name] ?? 0) + value;
  };
  const clients = [DynamoDBClient, S3Client, SQSClient].map((Client) => Client.prototype);
  for (const client of clients) {
    client.send = async function (command) {
      const output = await Object.getPrototypeOf(client).send.call(this, command);
      add(...billed(command, output));
      if (command.input.Body) add("S3 MB", command.input.Body.length / 1e6);
      return output;
    };
  }
  for (let minute = 0; minute < MINUTES; minute++) {
    if (rows > 0) await addSales(pipe, minute * rows, rows);
    for (const due = ["poller", "batch-sync", "copy"]; due.length > 0; ) {
      const name = due.shift();
      const host = new Host({ telemetry: quietTelemetry, env: pipe.env });
      host.start = async (other) => void due.unshift(other);
      add(`${name} seconds`, await seconds(() => host.call(name, {}).finally(() => host.close())));
      add("invocations", 1);
    }
  }
  for (const client of clients) delete client.send;
  return Object.fromEntries(Object.entries(totals).map(([name, total]) => [name, total / MINUTES]));
}

/** In dollars, as docs/cost.md states them. A second is priced at the function's memory. */
const PRICES = {
  "poller seconds": 0.0000133334,
  "batch-sync seconds": 2 * 0.0000133334,
  "copy seconds": 2 * 0.0000133334,
  invocations: 0.2e-6,
  "DynamoDB read units": 0.125e-6,
  "DynamoDB write units": 0.625e-6,
  "SQS requests": 0.5e-6,
  "S3 PUT": 0.005e-3,
  "S3 GET": 0.0004e-3,
};

export async function usage() {
  await onNewStack({}, async (pipe) => {
    await pipe.postgres(SALES);
    await pipe.setup();
    for (const [label, rows] of [
      ["Idle", 0],
      ["100 GB a month", BUSY_ROWS],
    ]) {
      const perMinute = await countMinutes(pipe, rows);
      const dollars = Object.entries(PRICES).map(([name, price]) => [
        name,
        (perMinute[name] ?? 0) * price * MINUTES_A_MONTH,
      ]);
      console.log(
        `${label}, each minute: ${listed(perMinute, 2, "")}\n  a month: ${listed(Object.fromEntries(dollars), 2, "$")}`,
      );
    }
    await checkEqual(pipe, SALES_TOTALS);
  });
}
