// Real Chromium, on the page of a real pipe. Screenshots go to WALHOUSE_SCREENSHOTS, if that names a folder.
import { execFileSync } from "node:child_process";
import path from "node:path";
import { chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";

const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];

function findChromium() {
  try {
    return execFileSync("sh", ["-c", "command -v chromium || command -v google-chrome"], { encoding: "utf8" }).trim();
  } catch {
    throw new Error("These tests need chromium on the PATH, or its path in WALHOUSE_CHROMIUM.");
  }
}

let launching;
afterAll(async () => (await launching)?.close());

const WIDE = { width: 1240, height: 800 };
const NARROW = { width: 375, height: 740 };

/** The test fails if the page throws, opens a dialog, breaks its security policy, or asks another server for anything. */
export async function openPage(url, options = {}) {
  launching ??= chromium.launch({ executablePath: process.env.WALHOUSE_CHROMIUM || findChromium(), args: QUIET });
  const context = await (await launching).newContext({ viewport: WIDE, ...options });
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("console", (line) => /Content Security Policy/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => new URL(request.url()).host !== new URL(url).host && faults.push(request.url()));
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export const headlineOf = (page) => expect.poll(() => page.locator("h1").textContent());
export const textOf = (locator) => expect.poll(async () => (await locator.allInnerTexts()).join("\n"));

/** On a desk in the light and on a phone in the dark, nothing may be wider than the window. */
export async function lookAt(page, name) {
  for (const { kind, size, colorScheme } of [
    { kind: "narrow", size: NARROW, colorScheme: "dark" },
    { kind: "wide", size: WIDE, colorScheme: "light" },
  ]) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme });
    await expect.poll(() => page.locator("html").getAttribute("data-theme")).toBe(colorScheme);
    await page.waitForTimeout(200);
    const folder = process.env.WALHOUSE_SCREENSHOTS;
    if (folder) await page.screenshot({ path: path.join(folder, `${name}-${kind}.png`), fullPage: true });
    expect(await page.evaluate("document.documentElement.scrollWidth"), kind).toBeLessThanOrEqual(size.width);
  }
}
