// The process that stands in for SQS, S3 and DynamoDB. All three live in its memory, so they lose their data together.
import type { IncomingMessage, RequestListener, Server } from "node:http";
import type { Readable } from "node:stream";
import dynalite from "dynalite";
import { buildApp } from "fauxqs";
import { growHeapFreely } from "../common/heap.ts";
import { HOST, LOOPBACK_HOST } from "./ports.ts";

/** The parts of fauxqs's queue that are used here. */
interface Queue {
  /** By group, the messages that are visible, and how many are not. */
  fifoMessages: Map<string, { sequenceNumber: string }[]>;
  fifoLockedGroups: Map<string, number>;
  /** Makes visible the messages whose time in hiding has run out. */
  processTimers(): void;
  dequeue: (this: Queue, most: number, hideSeconds?: number) => unknown[];
}

/**
 * From a FIFO queue, SQS returns as many messages of a group as it can, and fauxqs only one. So batch-sync would make
 * more and smaller inserts here than on AWS. fauxqs has no option for it, and its version is pinned, so its queue is
 * patched. The patch takes a queue to have one group, as walhouse's has.
 */
async function receiveFifoInBatches(): Promise<void> {
  const file = new URL("sqs/sqsStore.js", import.meta.resolve("fauxqs"));
  const { prototype }: { prototype: Queue } = (await import(file.href)).SqsQueue;
  const { dequeue } = prototype;
  prototype.dequeue = function (most, hideSeconds) {
    this.processTimers();
    const [group, visible] = this.fifoMessages.entries().next().value ?? [];
    if (group === undefined || !visible || this.fifoLockedGroups.has(group))
      return dequeue.call(this, most, hideSeconds);
    // Each message that comes back is put in front, which reverses a batch.
    visible.sort((a, b) => Number(a.sequenceNumber) - Number(b.sequenceNumber));
    // A message that is not hidden at all would be taken again and again.
    if (hideSeconds === 0) return dequeue.call(this, most, hideSeconds);
    const taken = visible.slice(0, most).flatMap(() => {
      this.fifoLockedGroups.delete(group);
      return dequeue.call(this, 1, hideSeconds);
    });
    this.fifoLockedGroups.set(group, taken.length);
    return taken;
  };
}

/**
 * The stand-ins check no signature, so a web page must not be able to drive them. Browsers mark their requests with
 * `Origin` or `Sec-Fetch-Site`, and a page that points its own name at loopback still sends that name as `Host`.
 */
function isFromWebPage({ headers }: IncomingMessage): boolean {
  const typedByUser = (headers["sec-fetch-site"] ?? "none") === "none";
  return headers.origin !== undefined || !typedByUser || !LOOPBACK_HOST.test(headers.host ?? "");
}

/** Puts the check in front of the server's request handlers. */
function refuseWebPages(server: Server): void {
  const handlers = server.listeners("request") as RequestListener[];
  server.removeAllListeners("request").on("request", (request, response) => {
    if (isFromWebPage(request)) response.writeHead(403).end("Requests from web pages are refused.\n");
    else for (const handler of handlers) handler(request, response);
  });
}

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
