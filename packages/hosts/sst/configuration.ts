// oxlint-disable typescript/no-redundant-type-constituents -- The linter runs without SST's platform, which declares these types.
// Checks what the component is given, and turns it into what the functions and the CLI read.

import { X509Certificate } from "node:crypto";
import { relative } from "node:path";
import { explain, WalhouseError } from "../../common/errors.ts";
import { SHORTEST_KEY } from "../../common/hash-key.ts";
import { LAMBDA_PACE, syncSeconds } from "../../engine/schedule/cadence.ts";
import { DEFAULT_SETTINGS_FILE, isPem, loadSettings, readCa, withCas, withCasFrom } from "../../settings/file.ts";
import { parseSettings, type Settings, type SettingsInput } from "../../settings/schema.ts";

/** A value in which any part, at any depth, may be an output of another resource. */
type DeepInput<T> = $util.Input<T extends object ? { [Key in keyof T]: DeepInput<T[Key]> } : T> | $util.Output<T>;

type AwsSettings = NonNullable<SettingsInput["aws"]>;
type PipeSettings = Omit<SettingsInput, "aws">;
type SettingsArgs = { [Key in keyof PipeSettings]: DeepInput<NonNullable<PipeSettings[Key]>> };

/** An SST `Vpc`, whose private subnets are used, or the ids of subnets and security groups. */
export type VpcArgs = sst.aws.Vpc | DeepInput<NonNullable<AwsSettings["vpc"]>>;

/**
 * The settings of `walhouse.json`, and what the environment would give. `name` defaults to the component's name in
 * snake case. A CA in `tls` is a path from the app's root, or the certificate's PEM text.
 */
export interface WalhouseArgs extends SettingsArgs {
  /** Such as `postgres://user:password@host:5432/database`. It is kept secret, however it is given. */
  postgresUrl: $util.Input<string> | sst.Secret;
  /** Such as `https://user:password@host:8443/database`. It is kept secret, however it is given. */
  clickhouseUrl: $util.Input<string> | sst.Secret;
  /** The key of the `hash` setting, of at least 32 characters. It is kept secret, however it is given. */
  hashKey?: $util.Input<string> | sst.Secret;
  /** Where the functions that reach a database run. It is short for `aws.vpc`. */
  vpc?: VpcArgs;
  aws?: { alarmEmail?: $util.Input<string>; memoryMb?: $util.Input<number>; vpc?: VpcArgs };
  /** Whether the triggers fire and the alarms notify. By default they do, except under `sst dev` on a stage with no slot. */
  enabled?: $util.Input<boolean>;
  /**
   * For an app that is this one pipe, as a checkout of walhouse is. Names in AWS and ClickHouse then lack the
   * component's, and the resources of release 0.1 are taken over.
   */
  standalone?: boolean;
}

/** What goes beside each function's code, by file name. */
export type Files = Record<string, string>;

export interface Configuration {
  settings: Settings & { syncInterval: number };
  files: Files;
}

const CA_FILES = { postgresCa: "postgres-ca.pem", clickhouseCa: "clickhouse-ca.pem" };

/** `sst shell` puts a link into one variable, and Linux starts no program with a variable over 128 KiB. */
const MOST_LINKED_BYTES = 100_000;

/** Pulumi prints a RunError without a stack trace. */
function stoppingTheDeploy<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof WalhouseError ? new $util.RunError(explain(error)) : error;
  }
}

const origin = (component: string): string => `Walhouse "${component}"`;

export function refuse(component: string, why: string): never {
  throw new $util.RunError(explain({ code: "SETTINGS_INVALID", message: `${origin(component)}: ${why}` }));
}

function readCertificates(ca: string, key: string): string {
  const pem = readCa(ca);
  try {
    new X509Certificate(pem);
  } catch (cause) {
    const what = isPem(ca) ? `"tls.${key}"` : `The CA file ${ca}`;
    throw new WalhouseError("SETTINGS_INVALID", `${what} holds no PEM certificate`, { cause });
  }
  return pem;
}

const toJson = ({ aws: _deployOnly, ...rest }: Settings): string => JSON.stringify(rest);

/** The CA files may lie anywhere on the deploying machine, so the shipped settings name copies beside themselves. */
function filesToShip(settings: Settings): Files {
  const files: Files = {};
  const shipped = withCas(settings, (ca, key) => {
    files[CA_FILES[key]] = readCertificates(ca, key);
    return CA_FILES[key];
  });
  return { ...files, [DEFAULT_SETTINGS_FILE]: toJson(shipped) };
}

const snakeCase = (name: string): string => name.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();

/** `given` holds the settings once every output in them is known. */
export function configure(component: string, given: { name?: unknown }): Configuration {
  return stoppingTheDeploy(() => {
    const parsed = parseSettings({ ...given, name: given.name ?? snakeCase(component) }, origin(component));
    for (const key of ["syncInterval", "pollInterval"] as const)
      if (!Number.isInteger(parsed[key] ?? 1))
        refuse(
          component,
          `"${key}" must be a whole number of seconds on Lambda. Only \`walhouse run\` takes fractions`,
        );
    const settings = { ...withCasFrom($cli.paths.root, parsed), syncInterval: syncSeconds(parsed, LAMBDA_PACE) };
    return { settings, files: filesToShip(settings) };
  });
}

/** For the CLI under `sst shell`, which may run in a clone of the app on another machine. */
export function settingsToLink(component: string, settings: Settings): string {
  const json = toJson(withCas(settings, (ca) => (isPem(ca) ? ca : relative($cli.paths.root, ca))));
  if (Buffer.byteLength(JSON.stringify(json)) > MOST_LINKED_BYTES)
    refuse(component, "the settings exceed 100 kB, too much for `sst shell`. Give a large CA as a file's path");
  return json;
}

/** The file must exist: falling back to the standard settings would replicate every table in `public`. */
export const loadSettingsFile = (): Settings =>
  stoppingTheDeploy(() => loadSettings(process.env.WALHOUSE_CONFIG || DEFAULT_SETTINGS_FILE));

/** How the functions reach the databases. */
export interface Connections {
  postgresUrl: $util.Output<string>;
  clickhouseUrl: $util.Output<string>;
  /** Empty for a pipe that is given no key. */
  hashing: { hashKey?: $util.Output<string> };
  vpc: sst.aws.FunctionArgs["vpc"];
}

function secretUrl(component: string, args: WalhouseArgs, key: "postgresUrl" | "clickhouseUrl"): $util.Output<string> {
  const given = args[key];
  return $util
    .secret(given instanceof sst.Secret ? given.value : given)
    .apply((url) =>
      typeof url === "string" && url ? url : refuse(component, `"${key}" must be a URL, an output or an sst.Secret`),
    );
}

function secretKey(component: string, { hashKey }: WalhouseArgs): Connections["hashing"] {
  if (hashKey === undefined) return {};
  const checked = (key: unknown): string =>
    typeof key === "string" && key.length >= SHORTEST_KEY
      ? key
      : refuse(component, `"hashKey" must have at least ${SHORTEST_KEY} characters`);
  return { hashKey: $util.secret(hashKey instanceof sst.Secret ? hashKey.value : hashKey).apply(checked) };
}

const isIdList = (ids: unknown): boolean =>
  Array.isArray(ids) && ids.length > 0 && ids.every((id) => typeof id === "string" && id);

function functionVpc(component: string, args: WalhouseArgs): Connections["vpc"] {
  if (args.vpc && args.aws?.vpc) refuse(component, 'give either "vpc" or "aws.vpc"');
  const given = args.vpc ?? args.aws?.vpc;
  if (!given || given instanceof sst.aws.Vpc) return given;
  return $output(given).apply((vpc) => {
    // Lambda takes an empty list to mean no VPC at all, and the mistake would only show as a timeout.
    if (!isIdList(vpc?.subnets) || !isIdList(vpc.securityGroups))
      refuse(
        component,
        '"vpc" must name at least one subnet and one security group, in "subnets" and "securityGroups"',
      );
    return { privateSubnets: vpc.subnets, securityGroups: vpc.securityGroups };
  });
}

export const connectionsOf = (component: string, args: WalhouseArgs): Connections => ({
  postgresUrl: secretUrl(component, args, "postgresUrl"),
  clickhouseUrl: secretUrl(component, args, "clickhouseUrl"),
  hashing: secretKey(component, args),
  vpc: functionVpc(component, args),
});
