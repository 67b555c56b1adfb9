// How the parts of one pipe are named, and how the functions and the CLI are told of them.
import type { LinkedPipe } from "../../settings/linked-pipe.ts";

type Options = $util.CustomResourceOptions;

/** What every part of one pipe shares. */
export interface Scope {
  /** The component's name. */
  name: string;
  parent: $util.Resource;
  /** Starts the names of the alarms, the dashboard and the topic, and is the dimension of the metrics. */
  service: string;
  standalone: boolean;
  /** All that `child` has made so far. */
  children: $util.Resource[];
  /** Makes a resource under the component. `id` need only be unique within the pipe. */
  child: <Args, Resource extends $util.Resource>(
    kind: new (name: string, args: Args, options?: Options) => Resource,
    id: string,
    args: NoInfer<Args>,
    options?: Options,
  ) => Resource;
}

export function createScope(own: Omit<Scope, "service" | "children" | "child">): Scope {
  const { name, parent, standalone } = own;
  const children: $util.Resource[] = [];
  return {
    ...own,
    children,
    service: [$app.name, $app.stage, ...(standalone ? [] : [name])].join("-"),
    child: (kind, id, args, options) => {
      // SST builds each function in a folder named after it alone, so "Pipe" keeps ours apart from an `OrdersCopy`.
      const made = new kind(`${name}Pipe${id}`, args, {
        parent,
        // Release 0.1 declared each resource at the top of the app, under its id. Children inherit the alias.
        ...(standalone && { aliases: [{ name: id, parent: $util.rootStackResource }] }),
        ...options,
      });
      children.push(made);
      return made;
    },
  };
}

/** Links carry values and no permission. Linking a resource itself would grant `sqs:*`, `s3:*` and the like. */
export type LinkValues = LinkedPipe<$util.Input<string>>;

/** `sst.Linkable` takes no parent, and SST shows each link that has none to the whole app. */
class PrivateLink extends $util.ComponentResource {
  readonly #properties: LinkValues;

  constructor(name: string, properties: LinkValues, options?: $util.ComponentResourceOptions) {
    super("walhouse:index:Link", name, {}, options);
    this.#properties = properties;
  }

  getSSTLink(): { properties: LinkValues } {
    return { properties: this.#properties };
  }
}

export const linkForFunction = ({ name, child }: Scope, id: string, values: LinkValues): unknown =>
  child(PrivateLink, id, { walhouse: name, ...values });

/** The pipe's one name in the app is the component's, as with SST's own components. */
export function linkForShell({ name }: Scope, values: LinkValues): void {
  new sst.Linkable(name, { properties: { walhouse: name, ...values } });
}
