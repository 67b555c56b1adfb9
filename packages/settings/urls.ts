import { WalhouseError } from "../common/errors.ts";

/** A comma between the credentials and the path. */
const HOST_LIST = /^[^/]*\/\/(?:[^/?#]*@)?[^/?#@]*,[^@]*$/;

/** Reads a URL as consoles print it: perhaps quoted, after `psql` or `jdbc:`. No message repeats it. */
export function parseUrl(text: string, variable: string, schemes: string[], example: string): URL {
  const refuse = (why: string): never => {
    throw new WalhouseError("ENVIRONMENT_INVALID", `${variable} ${why}. It should look like ${example}`);
  };
  const bare = text
    .trim()
    .replace(/^psql\s+/, "")
    .replace(/^(["'])(.*)\1$/, "$2")
    .replace(/^jdbc:/, "");
  if (/\[YOUR-PASSWORD\]|<password>/i.test(bare)) refuse("still has the console's placeholder for the password");
  if (HOST_LIST.test(bare)) refuse("lists several hosts, and walhouse takes one host: the one that accepts writes");
  const url = URL.parse(bare);
  if (!url || url.hash || url.pathname.includes("@") || /%(?![0-9a-f]{2})/i.test(bare))
    return refuse("is not a valid URL; in a password, write # as %23, / as %2F, ? as %3F and % as %25");
  if (!schemes.includes(url.protocol.slice(0, -1)) || !url.hostname)
    refuse(`must start with ${schemes[0]}:// and a host`);
  return url;
}

export function credentialsOf(url: URL): { user: string; password: string; database: string } {
  return {
    user: url.searchParams.get("user") ?? decodeURIComponent(url.username),
    password: url.searchParams.get("password") ?? decodeURIComponent(url.password),
    database: decodeURIComponent(url.pathname.slice(1)),
  };
}

/** Node's codes and messages for a certificate that is not trusted or a handshake that fails. */
export const TLS_FAILURE = /CERT|SELF_SIGNED|UNABLE_TO_VERIFY|ERR_SSL|ERR_TLS|EPROTO|does not support SSL/;

export const isLoopback = (hostname: string): boolean => /^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname);

export const SIDES = ["postgres", "clickhouse"] as const;
export type DatabaseSide = (typeof SIDES)[number];

export const urlVariable = (side: DatabaseSide): string => `WALHOUSE_${side.toUpperCase()}_URL`;

/** Where a URL leads, with nothing secret in it. */
export function addressOf(text: string, side: DatabaseSide): string {
  const schemes = side === "postgres" ? ["postgresql", "postgres"] : ["https", "http", "clickhouse"];
  const url = parseUrl(text, urlVariable(side), schemes, `${schemes[0]}://user:password@host/database`);
  return `${url.host}/${credentialsOf(url).database || (url.searchParams.get("database") ?? "")}`;
}
