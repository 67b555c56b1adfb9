// Links carry values and no permission. Linking a resource itself would grant `sqs:*`, `s3:*` and the like.
import type { LinkedPipe } from "../../settings/linked-pipe.ts";
import type { Scope } from "./scope.ts";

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
