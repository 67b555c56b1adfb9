// Preloaded into a server's process, so that the packages which it imports come from where npm-packages.ts put them.
import { registerHooks } from "node:module";
import { pathToFileURL } from "node:url";

const ownFolder = new URL(".", import.meta.url).href;
const parentURL = pathToFileURL(`${process.env.WALHOUSE_FETCHED_PACKAGES}/`).href;

registerHooks({
  resolve(specifier, context, next) {
    const isOwnImportOfPackage = context.parentURL?.startsWith(ownFolder) && !specifier.startsWith(".");
    return next(specifier, isOwnImportOfPackage ? { ...context, parentURL } : context);
  },
});
