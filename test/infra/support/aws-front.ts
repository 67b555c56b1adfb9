import { once } from "node:events";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import { arn } from "./aws-mocks.ts";

const operationOf = (request) => request.headers["x-amz-target"].split(".")[1];

/** The IAM action and resource that AWS checks for a request, by service. */
const REQUIRES = {
  dynamodb(request, body) {
    const { TableName, RequestItems } = JSON.parse(body);
    const table = TableName ?? Object.keys(RequestItems).join();
    return { action: `dynamodb:${operationOf(request)}`, resource: arn("dynamodb", `table/${table}`) };
  },
  // A batch call has no action of its own.
  sqs: (request, body) => ({
    action: `sqs:${operationOf(request).replace(/Batch$/, "")}`,
    resource: arn("sqs", JSON.parse(body).QueueUrl?.split("/").at(-1)),
  }),
  lambda: ({ url }) => ({
    action: url.endsWith("/invocations") ? "lambda:InvokeFunction" : `lambda:${url}`,
    resource: arn("lambda", `function:${url.split("/")[3]}`),
  }),
  s3({ method, url }) {
    const target = decodeURIComponent(url.split("?")[0]).replace(/^\/|\/$/g, "");
    const actions = target.includes("/")
      ? { GET: "GetObject", HEAD: "GetObject", PUT: "PutObject" }
      : { GET: "ListBucket" };
    return { action: `s3:${actions[method] ?? method}`, resource: `arn:aws:s3:::${target}` };
  },
};

/**
 * One loopback endpoint for all four services. It records who asks for what, hands Lambda's Invoke to `invoke`,
 * and passes the rest to the local stack.
 */
export async function startAwsFront(stackEnv, invoke) {
  const calls = [];
  /** Actions that fail for now, as in an outage. */
  const down = new Set();

  async function answerInvoke(request, body, response) {
    const run = invoke(request.url.split("/")[3], JSON.parse(body));
    if (!run) return response.writeHead(404, { "x-amzn-errortype": "ResourceNotFoundException" }).end("{}");
    if (request.headers["x-amz-invocation-type"] === "Event") return response.writeHead(202).end();
    const { result, error } = await run;
    return response
      .writeHead(200, error && { "x-amz-function-error": "Unhandled" })
      .end(JSON.stringify(error ?? result));
  }

  async function serve(request, response) {
    const body = await buffer(request);
    const [caller, , , service] = request.headers.authorization.match(/Credential=([^,]+)/)[1].split("/");
    const call = { caller, ...REQUIRES[service](request, body) };
    calls.push(call);
    if (down.has(call.action)) return response.writeHead(503).end();
    if (service === "lambda") return answerInvoke(request, body, response);
    const { method, url, headers } = request;
    const onward = http.request(stackEnv[`AWS_ENDPOINT_URL_${service.toUpperCase()}`] + url, { method, headers });
    const [reply] = await once(onward.end(body), "response");
    return reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  }

  const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => void serve(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const endpoints = Object.keys(REQUIRES).map((service) => [`AWS_ENDPOINT_URL_${service.toUpperCase()}`, url]);
  return {
    url,
    calls,
    down,
    env: { ...Object.fromEntries(endpoints), AWS_EC2_METADATA_DISABLED: "true" },
    close: () => server.close().closeAllConnections(),
  };
}
