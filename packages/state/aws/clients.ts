import { WalhouseError } from "../../common/errors.ts";

/** A stand-in on the local stack. */
export interface LocalEndpoint {
  endpoint: string;
  region: string;
  credentials: { accessKeyId: string; secretAccessKey: string };
}

export const CLIENT_OPTIONS = {
  cacheMiddleware: true,
  // The SDK waits for ever by default.
  requestHandler: { connectionTimeout: 5000, requestTimeout: 30_000, throwOnRequestTimeout: true },
};

export const named = (error: unknown, ...names: string[]): boolean =>
  error instanceof Error && names.includes(((error.cause as Error | undefined) ?? error).name);

/** The SDK's three tries fit into it. */
const DEADLINE_MS = 100_000;

/**
 * Awaits an SDK call, and gives any error a code. The SDK's own error stays as the cause. Its timeouts end once an
 * answer's headers have come, and do not cover the search for credentials, so the whole call has a deadline here.
 */
export async function call<T>(service: string, request: Promise<T>, deadlineMs = DEADLINE_MS): Promise<T> {
  const late = Promise.withResolvers<never>();
  using _timer = setTimeout(() => late.reject(new Error(`no answer in ${deadlineMs / 1000} s`)), deadlineMs).unref();
  try {
    return await Promise.race([request, late.promise]);
  } catch (cause) {
    const { name, message, $fault } = cause as Error & { $fault?: string };
    const options = { cause };
    if (/^(ResourceNotFoundException|QueueDoesNotExist|NoSuchBucket)$/.test(name))
      throw new WalhouseError("NOT_SET_UP", `${service} does not have this pipe's resources`, options);
    const lasting =
      name === "CredentialsProviderError" ||
      ($fault === "client" && !/Throttl|TooMany|Exceeded|SlowDown|Timeout/.test(name));
    throw new WalhouseError(lasting ? "AWS_REJECTED" : "AWS_UNAVAILABLE", `${service}: ${message || name}`, options);
  }
}
