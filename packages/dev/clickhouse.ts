// The local ClickHouse is clickhouse-local with its HTTP listener on. That listener is the one a full server has, so
// logins, grants, errors and streamed replies are real. There is no Keeper, and so nothing replicated.
import fs from "node:fs";
import path from "node:path";
import { freePort, HOST, LOOPBACK_HOST } from "./ports.ts";
import { type NodeSite, nodeService } from "./service.ts";

interface User {
  password: string;
  grants: string[];
  /** Row policies: the condition that the user's rows meet, by database and table. */
  databases?: Record<string, Record<string, { filter: string }>>;
  /** The defaults of the user's settings. */
  profile?: Record<string, string | number>;
}

export interface ClickhouseOptions {
  /** Users beside the administrator, by name. clickhouse-local has nowhere to store those that SQL would create. */
  users?: Record<string, User>;
  /** Changes to a stock server's `access_control_improvements`. */
  accessControl?: Partial<typeof STOCK_ACCESS_CONTROL>;
}

export interface LocalClickhouse {
  /** The administrator's. */
  url: string;
  start(): Promise<void>;
  /** ClickHouse has written an insert by the time it answers, so it needs no notice. */
  kill(): Promise<void>;
}

/** As in the config.xml that a server is installed with. Left out, some would be laxer. */
const STOCK_ACCESS_CONTROL = {
  users_without_row_policies_can_read_rows: true,
  on_cluster_queries_require_cluster_grant: true,
  select_from_system_db_requires_grant: true,
  select_from_information_schema_requires_grant: true,
  settings_constraints_replace_previous: true,
  table_engines_require_grant: false,
};

/** clickhouse-local ends with its last statement, so this one never ends. */
const STAY_UP = "SELECT sleep(3) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null";

/** A list stands for an element that is repeated. */
type Xml = string | number | boolean | undefined | Xml[] | { [element: string]: Xml };

function xml(element: string, value: Xml): string {
  if (value === undefined) return "";
  if (Array.isArray(value)) return value.map((item) => xml(element, item)).join("");
  const content =
    typeof value === "object"
      ? Object.entries(value).reduce((text, [name, child]) => text + xml(name, child), "\n")
      : String(value).replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<${element}>${content}</${element}>\n`;
}

const REFUSE = { type: "static", status: 403, response_content: "Requests from web pages are refused.\n" };

/**
 * clickhouse-local logs in to itself as `default`, from loopback and with no password, so that user cannot be given
 * one, and a web page must be kept from driving it. Browsers mark their requests with `Origin` or `Sec-Fetch-Site`,
 * and a page that points its own name at loopback still sends that name as `Host`. The first rule that matches wins.
 */
const HTTP_RULES = [
  { headers: { Origin: "regex:.+" }, handler: REFUSE },
  { headers: { "Sec-Fetch-Site": "regex:(cross|same)-.+" }, handler: REFUSE },
  { url: "/ping", headers: { Host: `regex:${LOOPBACK_HOST.source}` }, handler: { type: "ping" } },
  { headers: { Host: `regex:${LOOPBACK_HOST.source}` }, handler: { type: "dynamic_query_handler" } },
  { handler: REFUSE },
];

/** One file serves as the server's configuration and as that of its users. */
function configuration(file: string, { users = {}, accessControl }: ClickhouseOptions): string {
  const others = Object.entries(users).map(([name, { grants, ...user }]) => [
    name,
    { ...user, profile: name, grants: { query: grants.map((grant) => `GRANT ${grant}`) } },
  ]);
  const profiles = Object.entries(users).map(([name, { profile = {} }]) => [name, profile]);
  return xml("clickhouse", {
    http_handlers: { rule: HTTP_RULES },
    access_control_improvements: { ...STOCK_ACCESS_CONTROL, ...accessControl },
    users_config: file,
    users: {
      default: { password: "", access_management: true, named_collection_control: true },
      ...Object.fromEntries(others),
    },
    profiles: {
      default: { compatibility: process.env.WALHOUSE_CLICKHOUSE_COMPATIBILITY || undefined },
      ...Object.fromEntries(profiles),
    },
  });
}

export async function prepareClickhouse(
  site: NodeSite,
  database: string,
  options: ClickhouseOptions = {},
): Promise<LocalClickhouse> {
  const data = path.join(site.dir, "clickhouse");
  const configFile = `${data}.xml`;
  fs.writeFileSync(configFile, configuration(configFile, options), { mode: 0o600 });

  const port = await freePort();
  const flags = {
    path: data,
    "config-file": configFile,
    "log-level": "warning",
    listen_host: HOST,
    http_port: port,
    // clickhouse-local would take a bare expression for a SELECT, where a server reports a syntax error.
    implicit_select: 0,
    query: `CREATE DATABASE IF NOT EXISTS ${database} ENGINE = Atomic; SYSTEM START LISTEN HTTP; ${STAY_UP}`,
  };
  const args = Object.entries(flags).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const service = nodeService(site, "clickhouse", args, [port]);
  return {
    url: `http://${HOST}:${port}/${database}`,
    start: () => service.start(),
    kill: () => service.stop("SIGKILL"),
  };
}
