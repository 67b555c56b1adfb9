import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];

function findChromium() {
  try {
    return execFileSync("sh", ["-c", "command -v chromium || command -v google-chrome"], { encoding: "utf8" }).trim();
  } catch {
    throw new Error("The page's tests need chromium on the PATH, or its path in WALHOUSE_CHROMIUM.");
  }
}

export const launchChromium = () =>
  chromium.launch({ executablePath: process.env.WALHOUSE_CHROMIUM || findChromium(), args: QUIET });
