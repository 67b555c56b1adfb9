// Real Chromium, on the page of a real pipe. Screenshots go to WALHOUSE_SCREENSHOTS, if that names a folder.
import path from "node:path";
import { afterAll, expect, onTestFinished } from "vitest";
import { launchChromium } from "./chromium.ts";

let launching;
afterAll(async () => (await launching)?.close());

const WIDE = { width: 1240, height: 800 };
const NARROW = { width: 375, height: 740 };

/** The test fails if the page throws, opens a dialog, breaks its security policy, or asks another server for anything. */
export async function openPage(url, options = {}) {
  launching ??= launchChromium();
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

/** On a desk and on a phone, in the light and in the dark, nothing may be wider than the window. */
export async function lookAt(page, name) {
  for (const { kind, size, colorScheme } of [
    { kind: "narrow", size: NARROW, colorScheme: "light" },
    { kind: "narrow", size: NARROW, colorScheme: "dark" },
    { kind: "wide", size: WIDE, colorScheme: "dark" },
    { kind: "wide", size: WIDE, colorScheme: "light" },
  ]) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme });
    await expect.poll(() => page.locator("html").getAttribute("data-theme")).toBe(colorScheme);
    await page.waitForTimeout(200);
    const folder = process.env.WALHOUSE_SCREENSHOTS;
    if (folder)
      await page.screenshot({ path: path.join(folder, `${name}-${kind}-${colorScheme}.png`), fullPage: true });
    expect(await page.evaluate("document.documentElement.scrollWidth"), kind).toBeLessThanOrEqual(size.width);
  }
}
