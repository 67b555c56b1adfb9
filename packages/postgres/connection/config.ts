import fs from "node:fs";
import path from "node:path";
import { getCACertificates } from "node:tls";
import rds from "aws-ssl-profiles";
import type { ClientConfig } from "pg";
import { WalhouseError } from "../../common/errors.ts";
import { readCa } from "../../settings/file.ts";
import { credentialsOf, isLoopback, parseUrl } from "../../settings/urls.ts";

function refuseKnownPooler({ hostname, port }: URL): void {
  if (hostname.endsWith(".neon.tech") && hostname.includes("-pooler."))
    throw new WalhouseError("POSTGRES_POOLER", 'This is Neon\'s pooled address; the direct one has no "-pooler" in it');
  if (/\.supabase\.com?$/.test(hostname) && port === "6543")
    throw new WalhouseError("POSTGRES_POOLER", "Port 6543 is Supabase's transaction pooler; the database is on 5432");
}

/** psql lets these parameters replace parts of the URL. Passing over them would lead to another database than psql's. */
function refuseSecondAddress(
  url: URL,
  variable: string,
  address: Record<"host" | "hostaddr" | "port" | "dbname", string>,
): void {
  for (const [name, value] of Object.entries(address)) {
    if ((url.searchParams.get(name) ?? value) === value) continue;
    const message = `${variable} has the parameter "${name}"; give one host, its port and the database before the "?"`;
    throw new WalhouseError("ENVIRONMENT_INVALID", message);
  }
}

/**
 * Each AWS region has RDS authorities of its own, and the package of them is older than some regions. Lambda's runtime
 * comes with Amazon's current ones. Node's own list includes any that `NODE_EXTRA_CA_CERTS` names.
 */
function trustedCas(): string[] {
  const runtime = process.env.LAMBDA_RUNTIME_DIR;
  const file = runtime && path.join(runtime, "ca-cert.pem");
  return [...getCACertificates(), ...rds.ca, ...(file && fs.existsSync(file) ? [readCa(file)] : [])];
}

/**
 * TLS is always verified. Only a loopback host or `sslmode=disable` goes without it. `sslmode=verify-ca` skips the
 * host's name only under a CA that the user gave, since anyone can get a certificate from a public CA or from RDS's.
 */
export function clientConfig(text: string, caPath?: string, variable = "WALHOUSE_POSTGRES_URL"): ClientConfig {
  const url = parseUrl(text, variable, ["postgres", "postgresql"], "postgres://user:password@host:5432/database");
  refuseKnownPooler(url);
  const host = url.hostname.replace(/^\[(.*)\]$/, "$1");
  const port = url.port || "5432";
  const credentials = credentialsOf(url);
  refuseSecondAddress(url, variable, { host, hostaddr: host, port, dbname: credentials.database });
  const inUrl = url.searchParams.get("sslrootcert");
  const ca = caPath ?? (inUrl === "system" ? null : inUrl);
  const mode = url.searchParams.get("sslmode") ?? (isLoopback(url.hostname) && !ca ? "disable" : "verify-full");
  return {
    ...credentials,
    host,
    port: Number(port),
    options: url.searchParams.get("options") ?? undefined,
    ssl: mode !== "disable" && {
      host,
      rejectUnauthorized: true,
      ca: ca ? readCa(ca) : trustedCas(),
      ...(mode === "verify-ca" && ca ? { checkServerIdentity: () => undefined } : {}),
    },
    enableChannelBinding: url.searchParams.get("channel_binding") === "require",
    application_name: "walhouse",
    connectionTimeoutMillis: 20_000,
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
  };
}
