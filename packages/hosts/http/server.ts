// The HTTP server of `run --listen` and `ui`. It shares a process with the stream, so no request may cost much or last.

import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { toProblem, WalhouseError } from "../../common/errors.ts";
import { type Access, admit } from "./access.ts";
import { createRouter, type Reply, type Router, text, type Watched } from "./routes.ts";

/** Node answers a request that takes longer to arrive with 408, one with larger headers with 431, and junk with 400. */
const LIMITS = { headersTimeout: 3000, requestTimeout: 3000, connectionsCheckingInterval: 500, maxHeaderSize: 16_384 };

/** A client that takes nothing of its answer for this long is cut off. */
const IDLE_MS = 20_000;
const MOST_CONNECTIONS = 256;
/** On one connection. A client may send any number without reading an answer, and each would be kept in memory. */
const MOST_UNANSWERED = 8;
const LEAST_GZIP_BYTES = 2048;

const HEADERS = {
  "cache-control": "no-store",
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
  vary: "accept-encoding",
};

const REFUSAL_HEADERS: Record<number, object> = {
  401: { "www-authenticate": 'Basic realm="walhouse: any user name, and the token as the password", charset="UTF-8"' },
  405: { allow: "GET, HEAD", connection: "close" },
  413: { connection: "close" },
};

async function answer({ method, headers, url = "" }: IncomingMessage, access: Access, route: Router): Promise<Reply> {
  if (method !== "GET" && method !== "HEAD") return text(405, "This server only reads. Use GET.");
  if (Number(headers["content-length"]) > 0 || headers["transfer-encoding"])
    return text(413, "A request takes no body.");
  const address = url.startsWith("/") ? URL.parse(`http://walhouse${url}`) : null;
  if (!address) return text(400, "The request has no valid path.");
  const verdict = admit(access, headers);
  if (verdict === "admitted") return route(address);
  if (verdict === "foreign-host")
    return text(403, "The Host header is not this machine's. Use 127.0.0.1, or set WALHOUSE_LISTEN_TOKEN and send it.");
  if (verdict === "wrong-token" || address.pathname !== "/healthz")
    return text(
      401,
      "The token is missing or wrong. Send WALHOUSE_LISTEN_TOKEN as a bearer token, or as the password.",
    );
  // A load balancer has no token. It gets the verdict, and no name.
  const { status } = await route(address);
  return text(status, status === 200 ? "healthy" : "not healthy");
}

const encoded = new WeakMap<Reply, { plain?: Buffer; gzip?: Promise<Buffer> }>();

/** A reply is shared by many requests, and so are its bytes. */
async function send(request: IncomingMessage, response: ServerResponse, reply: Reply): Promise<void> {
  const forms = encoded.get(reply) ?? {};
  encoded.set(reply, forms);
  forms.plain ??= Buffer.from(reply.body);
  const isZipped = forms.plain.length >= LEAST_GZIP_BYTES && /\bgzip\b/.test(request.headers["accept-encoding"] ?? "");
  const body = isZipped ? await (forms.gzip ??= promisify(gzip)(forms.plain, { level: 1 })) : forms.plain;
  response.writeHead(reply.status, {
    ...HEADERS,
    ...REFUSAL_HEADERS[reply.status],
    ...(isZipped && { "content-encoding": "gzip" }),
    "content-type": reply.type,
    "content-length": body.length,
  });
  response.end(body);
}

const WHY_NOT: Record<string, string> = {
  EADDRINUSE: "the port is in use",
  EACCES: "this user may not use that port",
  EADDRNOTAVAIL: "that is no address of this machine",
  ENOTFOUND: "there is no such host",
};

export interface Listening extends Disposable {
  url: string;
}

export async function listen(access: Access, watched: Watched): Promise<Listening> {
  const route = createRouter(watched);
  const unanswered = new WeakMap<object, number>();
  const server = createServer(LIMITS, (request, response) => {
    const { socket } = request;
    const tally = (change: number): unknown => unanswered.set(socket, (unanswered.get(socket) ?? 0) + change);
    if ((unanswered.get(socket) ?? 0) >= MOST_UNANSWERED) return void socket.destroy();
    tally(1);
    response.once("close", () => tally(-1));
    void answer(request, access, route)
      .catch((error: unknown) => text(500, toProblem(error).message))
      .then((reply) => send(request, response, reply))
      .catch(() => response.destroy());
  });
  server.maxConnections = MOST_CONNECTIONS;
  server.timeout = IDLE_MS;
  const { host, port } = access;
  await once(server.listen(port, host.replace(/[[\]]/g, "")), "listening").catch((cause: NodeJS.ErrnoException) => {
    const why = WHY_NOT[cause.code ?? ""] ?? cause.message;
    throw new WalhouseError("LISTEN_FAILED", `Cannot listen on ${host}:${port}: ${why}`, { cause });
  });
  // An error in taking one connection, as when the process is out of file descriptors, must not end the stream.
  server.on("error", () => {});
  return {
    url: `http://${host}:${(server.address() as AddressInfo).port}/`,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}
