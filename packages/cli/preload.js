import fs from "node:fs";
import module from "node:module";

module.enableCompileCache();

// Node refuses to strip types under node_modules, which is where an installed walhouse lives.
const root = new URL("../../", import.meta.url).href;
if (root.includes("/node_modules/")) {
  module.registerHooks({
    load(url, context, next) {
      if (!url.startsWith(root) || !url.endsWith(".ts")) return next(url, context);
      const source = module.stripTypeScriptTypes(fs.readFileSync(new URL(url), "utf8"));
      return { format: "module", source, shortCircuit: true };
    },
  });
}
