export const statementsOf = (policy) => JSON.parse(policy).Statement;

/** One entry for each pair of action and resource that a role's own policies allow. */
export const grantsOf = (role) =>
  role.inlinePolicies
    .flatMap(({ policy }) => statementsOf(policy))
    .flatMap(({ Action, Resource }) => Action.flatMap((action) => Resource.map((resource) => ({ action, resource }))));

/** What a function may do: by its role's policies, and by those of the functions that name its role. */
export const grantsTo = (stack, { role }) => [
  ...grantsOf(role),
  ...stack
    .all("lambda/permission")
    .filter(({ principal }) => principal === role.arn)
    .map((permission) => ({
      action: permission.action,
      resource: stack.one("lambda/function", ({ name }) => name === permission.function).arn,
    })),
];

/** Every series that an alarm or the dashboard names. */
export function seriesIn(stack) {
  const fromAlarms = stack
    .all("cloudwatch/metricAlarm")
    .flatMap((alarm) => alarm.metricQueries?.flatMap((query) => query.metric ?? []) ?? [alarm]);
  const fromDashboard = JSON.parse(stack.one("cloudwatch/dashboard").dashboardBody)
    .widgets.flatMap((widget) => widget.properties.metrics ?? [])
    .map(([namespace, metricName, dimension, value]) => ({
      namespace,
      metricName,
      dimensions: { [dimension]: value },
    }));
  return [...fromAlarms, ...fromDashboard];
}

/** Look-ups over an evaluated stack. A `kind` is the middle of a Pulumi type, such as `sqs/queue`. */
export function describeStack({ resources, builds }, output) {
  const all = (kind) =>
    resources
      .filter(({ type }) => type.startsWith(`aws:${kind}:`))
      .map(({ state, id, retained }) => ({ ...state, id, retained }));
  const one = (kind, matches = () => true) => {
    const found = all(kind).filter(matches);
    if (found.length !== 1) throw new Error(`Expected one ${kind}, found ${found.length}`);
    return found[0];
  };
  /** The functions of the component with this name, or of the only one. */
  const functionsOf = (pipe = "") =>
    Object.fromEntries(
      Object.values(builds)
        .filter(({ component }) => component.startsWith(pipe))
        .map((build) => {
          const lambda = one("lambda/function", ({ id }) => id === `${build.component}Function`);
          return [build.name, { lambda, build, role: one("iam/role", ({ arn }) => arn === lambda.role) }];
        }),
    );
  const queueOf = (id, pipe = "") =>
    one("sqs/queue", (queue) => queue.id.startsWith(pipe) && queue.id.endsWith(`${id}Queue`));
  // `sst shell` turns each link in the state into a variable (cmd/sst/shell.go, pkg/project/completed.go).
  const shellEnv = Object.fromEntries(
    resources
      .filter(({ type }) => type === "sst:sst:LinkRef")
      .map(({ id, state }) => [`SST_RESOURCE_${id.replace(/LinkRef$/, "")}`, JSON.stringify(state.properties)]),
  );
  return { resources, output, all, one, queueOf, functionsOf, functions: functionsOf(), shellEnv };
}
