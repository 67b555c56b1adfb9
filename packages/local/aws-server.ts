// The process that stands in for SQS, S3 and DynamoDB. All three live in its memory, so they lose their data together.
import dynalite from "dynalite";
import { buildApp } from "fauxqs";
import { HOST } from "./ports.ts";
import { refuseWebPages } from "./web-pages.ts";

const [fauxqsPort, dynalitePort] = process.argv.slice(2).map(Number);

const dynamodb = dynalite({ createTableMs: 0, deleteTableMs: 0, updateTableMs: 0 });
const fauxqs = buildApp({ logger: false });
for (const server of [dynamodb, fauxqs.server]) {
  refuseWebPages(server);
  // Closing an idle connection races with the client's next request on it.
  server.keepAliveTimeout = 0;
}

dynamodb.listen(dynalitePort, HOST);
// The other entry points of fauxqs bind every interface.
await fauxqs.listen({ host: HOST, port: fauxqsPort });
