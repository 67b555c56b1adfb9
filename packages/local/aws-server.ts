// The process that stands in for SQS, S3 and DynamoDB. All three live in its memory, so they lose their data together.
import type { Readable } from "node:stream";
import dynalite from "dynalite";
import { buildApp } from "fauxqs";
import { growHeapFreely } from "../system/heap.ts";
import { receiveFifoInBatches } from "./fifo-batches.ts";
import { HOST } from "./ports.ts";
import { refuseWebPages } from "./web-pages.ts";

const [fauxqsPort, dynalitePort] = process.argv.slice(2).map(Number);

growHeapFreely();
await receiveFifoInBatches();

const dynamodb = dynalite({ createTableMs: 0, deleteTableMs: 0, updateTableMs: 0 });
const fauxqs = buildApp({ logger: false });

// The SDK sends to the host in a queue's URL, and fauxqs puts a name there that only some resolvers know.
fauxqs.addHook("onSend", async (request, _reply, payload) => {
  const namesQueues = /\.(CreateQueue|GetQueueUrl|ListQueues)$/.test(String(request.headers["x-amz-target"]));
  return namesQueues ? String(payload).replaceAll(/sqs\.[\w-]+\.localhost/g, HOST) : payload;
});

// Its own parser refuses objects over 11 MiB, which S3 accepts.
fauxqs.removeContentTypeParser("*");
fauxqs.addContentTypeParser("*", async (_request: unknown, body: Readable) => Buffer.concat(await body.toArray()));

for (const server of [dynamodb, fauxqs.server]) {
  refuseWebPages(server);
  // Closing an idle connection races with the client's next request on it.
  server.keepAliveTimeout = 0;
}

dynamodb.listen(dynalitePort, HOST);
// The other entry points of fauxqs bind every interface.
await fauxqs.listen({ host: HOST, port: fauxqsPort });
