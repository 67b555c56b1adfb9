import type { IncomingMessage, RequestListener, Server } from "node:http";

/**
 * The local servers ask for no password, so a web page must not be able to drive them. Browsers mark their requests
 * with `Origin` or `Sec-Fetch-Site`, and a page that points its own name at loopback still sends that name as `Host`.
 */
function isFromWebPage({ headers }: IncomingMessage): boolean {
  const typedByUser = (headers["sec-fetch-site"] ?? "none") === "none";
  const isLoopback = /^(127\.0\.0\.1|localhost)(:\d+)?$/.test(headers.host ?? "");
  return headers.origin !== undefined || !typedByUser || !isLoopback;
}

/** Puts the check in front of the server's request handlers. */
export function refuseWebPages(server: Server): Server {
  const handlers = server.listeners("request") as RequestListener[];
  return server.removeAllListeners("request").on("request", (request, response) => {
    if (isFromWebPage(request)) response.writeHead(403).end("Requests from web pages are refused.\n");
    else for (const handler of handlers) handler(request, response);
  });
}
