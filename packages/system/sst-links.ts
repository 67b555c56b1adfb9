// SST's own SDK reads the same three places. It is not used, because walhouse must also run where `sst` is not installed.
import { createDecipheriv } from "node:crypto";
import { readFileSync } from "node:fs";

/** The properties of each link, by the link's name. */
export type Links = Record<string, Record<string, unknown> | undefined>;

const PREFIX = "SST_RESOURCE_";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** A link that is not JSON is someone else's variable, and must not stop a command. */
function parse(json: string | undefined): Links | undefined {
  try {
    return JSON.parse(json ?? "") ?? undefined;
  } catch {
    return undefined;
  }
}

/** SST seals a function's links with AES-GCM under a nonce of zeros, and appends the tag. */
function unseal(file: string, base64Key: string): string {
  const sealed = readFileSync(file);
  const decipher = createDecipheriv("aes-256-gcm", Buffer.from(base64Key, "base64"), Buffer.alloc(NONCE_BYTES));
  decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
  return Buffer.concat([decipher.update(sealed.subarray(0, -TAG_BYTES)), decipher.final()]).toString();
}

/** A function has its links in a file in its bundle. A command under `sst shell` has the app's in its environment. */
export function readLinks(env: NodeJS.ProcessEnv): Links {
  const variables = Object.keys(env).filter((name) => name.startsWith(PREFIX));
  return {
    ...Object.fromEntries(variables.map((name) => [name.slice(PREFIX.length), parse(env[name])])),
    ...parse(env.SST_RESOURCES_JSON),
    ...(env.SST_KEY_FILE && env.SST_KEY ? parse(unseal(env.SST_KEY_FILE, env.SST_KEY)) : {}),
  };
}
