// Where the server listens, and whom it answers. All of it is pure.

import { hash, timingSafeEqual } from "node:crypto";
import { WalhouseError } from "../../common/errors.ts";
import { isLoopback } from "../../settings/urls.ts";

export interface Access {
  /** As in a URL, so an IPv6 address has its brackets. */
  host: string;
  port: number;
  token?: string;
}

/** `listen` is `[HOST:]PORT`. */
export function parseAccess(listen: string | number, token: string | undefined): Access {
  const [, name = "127.0.0.1", port] = /^(?:([\w.-]+|\[[\da-f:.]+\]):)?(\d{1,5})$/i.exec(String(listen)) ?? [];
  const host = URL.parse(`http://${name}`)?.hostname;
  if (!host || port === undefined || Number(port) > 65_535)
    throw new WalhouseError("OPTION_INVALID", `Cannot listen on "${listen}", which is not PORT or HOST:PORT`);
  if (!isLoopback(host) && !token)
    throw new WalhouseError(
      "ENVIRONMENT_INVALID",
      `WALHOUSE_LISTEN_TOKEN is not set, and other machines could reach ${host}`,
    );
  return { host, port: Number(port), token: token || undefined };
}

/** A browser sends the token as the password of any user name. */
function tokenIn(authorization: string): string | undefined {
  const [, scheme = "", value = ""] = /^(\w+) +(.*)$/.exec(authorization) ?? [];
  if (scheme.toLowerCase() === "bearer") return value;
  if (scheme.toLowerCase() !== "basic") return undefined;
  const login = Buffer.from(value, "base64").toString();
  return login.slice(login.indexOf(":") + 1);
}

const digest = (text: string): Buffer => hash("sha256", text, "buffer");

/**
 * An "anonymous" request has sent no token where one is needed. A web page can have its own name resolve to 127.0.0.1
 * and so read a server there, which shows in the Host header.
 */
export function admit(
  { host, token }: Access,
  headers: { host?: string; authorization?: string },
): "admitted" | "anonymous" | "wrong-token" | "foreign-host" {
  const isForeign = isLoopback(host) && !isLoopback(URL.parse(`http://${headers.host ?? ""}`)?.hostname ?? "");
  if (!token) return isForeign ? "foreign-host" : "admitted";
  if (!headers.authorization) return isForeign ? "wrong-token" : "anonymous";
  return timingSafeEqual(digest(tokenIn(headers.authorization) ?? ""), digest(token)) ? "admitted" : "wrong-token";
}
