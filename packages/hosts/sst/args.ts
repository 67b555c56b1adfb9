// oxlint-disable typescript/no-redundant-type-constituents -- The linter runs without SST's platform, which declares these types.
import type { SettingsInput } from "../../settings/schema.ts";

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
  /** Where the functions that reach a database run. It is short for `aws.vpc`. */
  vpc?: VpcArgs;
  aws?: { alarmEmail?: $util.Input<string>; memoryMb?: $util.Input<number>; vpc?: VpcArgs };
  /** Whether the triggers fire and the alarms notify. By default they do, except under `sst dev`. */
  enabled?: $util.Input<boolean>;
  /**
   * For an app that is this one pipe, as a checkout of walhouse is. Names in AWS and ClickHouse then lack the
   * component's, the resources of release 0.1 are taken over, and the CLI reads its settings from `walhouse.json`.
   */
  standalone?: boolean;
}
