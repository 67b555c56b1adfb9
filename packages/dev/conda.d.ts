/** Where walhouse keeps what it fetches for this user. */
export function cacheFolder(): string;

/** The `bin` folder of a conda-forge package, kept as `name` in the user's cache and installed on first use. */
export function condaBin(name: string, spec: string): Promise<string>;
