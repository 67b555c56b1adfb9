// One Lambda execution environment: it loads the bundle in its working folder, then serves events one at a time.
import { randomUUID } from "node:crypto";
import path from "node:path";

const [file, exported] = process.env._HANDLER.split(".");
const { [exported]: handler } = await import(path.resolve(`${file}.mjs`));

async function serve({ event, arn, timeoutMs }) {
  const deadline = Date.now() + timeoutMs;
  const context = {
    awsRequestId: randomUUID(),
    functionName: process.env.AWS_LAMBDA_FUNCTION_NAME,
    functionVersion: "$LATEST",
    invokedFunctionArn: arn,
    memoryLimitInMB: process.env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
    getRemainingTimeInMillis: () => deadline - Date.now(),
  };
  let reply;
  try {
    reply = { result: (await handler(event, context)) ?? null };
  } catch (error) {
    reply = { error: { errorType: error.name, errorMessage: error.message } };
  }
  // In the stream of the log, so that the reply cannot overtake it.
  process.stdout.write(`${JSON.stringify({ lambdaReply: reply })}\n`);
}

process.on("message", (message) => void serve(message)).on("disconnect", () => process.exit());
