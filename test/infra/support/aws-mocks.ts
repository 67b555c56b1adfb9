import { randomBytes } from "node:crypto";

export const REGION = "us-east-1";
const ACCOUNT = "000000000000";

export const arn = (service, resource) => `arn:aws:${service}:${REGION}:${ACCOUNT}:${resource}`;

/** The outputs that AWS would add to each type of resource. */
const OUTPUTS = {
  "aws:cloudwatch/logGroup:LogGroup": ({ name }) => ({ arn: arn("logs", `log-group:${name}`) }),
  "aws:cloudwatch/metricAlarm:MetricAlarm": ({ name }) => ({ arn: arn("cloudwatch", `alarm:${name}`) }),
  "aws:dynamodb/table:Table": ({ name }) => ({ arn: arn("dynamodb", `table/${name}`) }),
  "aws:iam/role:Role": ({ name }) => ({ arn: `arn:aws:iam::${ACCOUNT}:role/${name}` }),
  "aws:kms/key:Key": () => ({ arn: arn("kms", "key/1") }),
  "aws:lambda/function:Function": ({ name }) => ({ arn: arn("lambda", `function:${name}`) }),
  "aws:s3/bucket:Bucket": ({ bucket }) => ({ arn: `arn:aws:s3:::${bucket}` }),
  "aws:sns/topic:Topic": ({ name }) => ({ arn: arn("sns", name) }),
  "aws:sqs/queue:Queue": ({ name }, sqsEndpoint) => ({
    arn: arn("sqs", name),
    url: `${sqsEndpoint}/${ACCOUNT}/${name}`,
  }),
  "random:index/randomBytes:RandomBytes": ({ length }) => ({ base64: randomBytes(length).toString("base64") }),
};

const toStatement = ({ effect = "Allow", actions, resources, principals, conditions }) => ({
  Effect: effect,
  Action: actions,
  Resource: resources,
  Principal: principals && Object.fromEntries(principals.map(({ type, identifiers }) => [type, identifiers])),
  Condition:
    conditions && Object.fromEntries(conditions.map(({ test, variable, values }) => [test, { [variable]: values }])),
});

const LOOKUPS = {
  getAvailabilityZones: () => ({ names: [`${REGION}a`, `${REGION}b`] }),
  getCallerIdentity: () => ({ accountId: ACCOUNT }),
  getInvocation: (_question, { hasSlot = false }) => ({ result: JSON.stringify({ hasSlot }) }),
  getPartition: () => ({ partition: "aws" }),
  getRegion: () => ({ region: REGION }),
  getPolicyDocument: ({ statements }) => ({
    statements: statements.length > 0 ? statements : undefined,
    json: JSON.stringify({ Version: "2012-10-17", Statement: statements.map(toStatement) }),
  }),
};

export const awsMocks = (sqsEndpoint, deployed) => ({
  newResource: ({ type, name, inputs }) => ({
    id: name,
    state: { ...inputs, ...OUTPUTS[type]?.(inputs, sqsEndpoint) },
  }),
  call({ token, inputs }) {
    const lookup = LOOKUPS[token.split(":").at(-1)];
    if (!lookup) throw new Error(`No mock for ${token}`);
    return lookup(inputs, deployed);
  },
});
