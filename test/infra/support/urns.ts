// Pulumi's engine, and not its SDK, matches a resource to the one that it was in the last deploy. This follows the
// engine's rules (pkg/resource/deploy/step_generator.go), with `type::name` for a URN.

const STACK = "pulumi:pulumi:Stack";

/** A type is qualified by those of all the resource's ancestors but the stack. */
const identify = (parent, type, name) => ({
  type: parent && parent.type !== STACK ? `${parent.type}$${type}` : type,
  name,
});

const toUrn = ({ type, name }) => `${type}::${name}`;

/** Takes Pulumi's request to register a resource, and what this returned for its parent. */
export function identityOf(request, parent) {
  const [type, name] = [request.getType(), request.getName()];
  const own = request.getAliasesList().map((alias) => {
    const spec = alias.getSpec();
    return identify(spec.getNoparent() ? undefined : parent, spec.getType() || type, spec.getName() || name);
  });
  // A child whose name starts with its parent's is taken to have been renamed with it.
  const inherited = (parent?.aliases ?? []).map((alias) =>
    identify(alias, type, name.startsWith(parent.name) ? alias.name + name.slice(parent.name.length) : name),
  );
  const self = identify(parent, type, name);
  const aliases = [...own, ...inherited];
  return { ...self, aliases, urn: toUrn(self), formerUrns: aliases.map(toUrn) };
}
