// How the functions reach the databases: the URLs and the VPC among the component's arguments.
import type { WalhouseArgs } from "./args.ts";
import { refuse } from "./configuration.ts";

export interface Connections {
  postgresUrl: $util.Output<string>;
  clickhouseUrl: $util.Output<string>;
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
  vpc: functionVpc(component, args),
});
