type Options = $util.CustomResourceOptions;

/** What every part of one pipe shares. */
export interface Scope {
  /** The component's name. */
  name: string;
  parent: $util.Resource;
  /** Starts the names of the alarms, the dashboard and the topic, and is the dimension of the metrics. */
  service: string;
  standalone: boolean;
  /** Whether the triggers fire. */
  enabled: $util.Input<boolean>;
  /** Makes a resource under the component. `id` need only be unique within the pipe. */
  child: <Args, Resource>(
    kind: new (name: string, args: Args, options?: Options) => Resource,
    id: string,
    args: NoInfer<Args>,
    options?: Options,
  ) => Resource;
}

export function createScope(own: Omit<Scope, "service" | "child">): Scope {
  const { name, parent, standalone } = own;
  return {
    ...own,
    service: [$app.name, $app.stage, ...(standalone ? [] : [name])].join("-"),
    child: (kind, id, args, options) =>
      // SST builds each function in a folder named after it alone, so "Pipe" keeps ours apart from an `OrdersCopy`.
      new kind(`${name}Pipe${id}`, args, {
        parent,
        // Release 0.1 declared each resource at the top of the app, under its id. Children inherit the alias.
        ...(standalone && { aliases: [{ name: id, parent: $util.rootStackResource }] }),
        ...options,
      }),
  };
}
