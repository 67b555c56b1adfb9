import type { Scope } from "./scope.ts";
import type { Storage } from "./storage.ts";

export interface Grant {
  actions: string[];
  resources: $util.Input<string>[];
}

const grant = (actions: string[], ...resources: Grant["resources"]): Grant => ({ actions, resources });

const under = ({ bucket }: Storage, prefix: string): $util.Output<string> => $interpolate`${bucket.arn}/${prefix}/*`;

const stateAccess = ({ state }: Storage): Grant =>
  grant(["dynamodb:GetItem", "dynamodb:UpdateItem", "dynamodb:BatchGetItem", "dynamodb:BatchWriteItem"], state.arn);

export const mayInvoke = (callee: sst.aws.Function): Grant => grant(["lambda:InvokeFunction"], callee.arn);

/**
 * In the function's own policy, which is enough within one account. Its role's policy cannot name it, because the role
 * is made first.
 */
export function allowSelfInvocation({ child }: Scope, id: string, { name, nodes }: sst.aws.Function): void {
  child(aws.lambda.Permission, id, { action: "lambda:InvokeFunction", function: name, principal: nodes.role.arn });
}

export const pollerGrants = (storage: Storage, ticks: sst.aws.Queue): Grant[] => [
  stateAccess(storage),
  // This also covers the batch form.
  grant(["sqs:SendMessage"], storage.queue.arn, ticks.arn),
  // Lambda reads the ticks with the function's role.
  grant(["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"], ticks.arn),
  grant(["s3:PutObject"], under(storage, "segments")),
];

export const batchSyncGrants = (storage: Storage): Grant[] => [
  stateAccess(storage),
  // The last two also cover their batch forms.
  grant(
    ["sqs:GetQueueAttributes", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"],
    storage.queue.arn,
  ),
  grant(["s3:GetObject"], under(storage, "segments"), under(storage, "parked")),
  grant(["s3:PutObject"], under(storage, "parked")),
  // With no prefix condition, since this is also what makes an expired segment a 404 and not a 403.
  grant(["s3:ListBucket"], storage.bucket.arn),
];

export const copyGrants = (storage: Storage): Grant[] => [stateAccess(storage)];
