// Pages and WebSockets in Chromium. Arguments: a scenario, and the address of its server.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const [scenario = "", base = "", token = ""] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
});

/** @param {string} url */
async function visit(url) {
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.on("pageerror", (error) => assert.fail(error));
  await page.goto(url);
  return page;
}

/**
 * Sends a message of `length` on a new socket, and tells what happened.
 * @param {Page} page
 * @param {"text" | "binary"} kind
 * @param {number} length
 */
const echo = (page, kind, length) =>
  page.evaluate(
    ({ url, isText, count }) =>
      new Promise((resolve) => {
        const socket = new WebSocket(url);
        const sent = isText ? "é".repeat(count / 2) : new Blob([new Uint8Array(count)]);
        socket.addEventListener("open", () => socket.send(sent));
        socket.addEventListener("message", ({ data }) =>
          socket.close(4000, String(isText ? data === sent : data.size === count)),
        );
        socket.addEventListener("close", ({ code, reason }) => resolve(`${code} ${reason}`));
      }),
    { url: `${base.replace("http", "ws")}/ws`, isText: kind === "text", count: length },
  );

/** @type {Record<string, () => Promise<void>>} */
const scenarios = {
  // Chromium cuts a large message into fragments by itself.
  async websocket() {
    const page = await visit(`${base}/plaintext`);
    for (const length of [0, 2, 70_000, 1 << 20]) {
      assert.equal(await echo(page, "text", length), "4000 true");
      assert.equal(await echo(page, "binary", length), "4000 true");
    }
    assert.equal(await echo(page, "binary", (1 << 20) + 2), "1009 the message is too large");
    const elsewhere = await visit(`${base.replace("127.0.0.1", "localhost")}/plaintext`);
    assert.equal(await echo(elsewhere, "text", 2), "1006 ");
  },

  async chat() {
    const [first, second, apart] = await Promise.all(
      ["one&name=A", "one&name=B", "two&name=C"].map((query) => visit(`${base}/?room=${query}`)),
    );
    await Promise.all([first, second, apart].map((page) => page.getByText("Connected").waitFor()));
    const text = "<img src=x onerror=alert(1)> héllo";
    await first.getByLabel("Message").fill(text);
    await first.keyboard.press("Enter");
    await Promise.all([first, second].map((page) => page.getByText(text).waitFor()));
    await first.close();
    await second.getByText("A left").waitFor();
    assert.equal(await apart.getByText(text).count(), 0);
  },

  async health() {
    const page = await visit(base);
    await page.getByRole("row", { name: /\/block\/\{ms\} timer loadtest\/src\/bin\/testbed\.rs:/ }).waitFor();
    await page.getByRole("status").filter({ hasText: /^Blocked for.*handler/ }).waitFor();
  },

  async notes() {
    const [writer, reader] = [await visit(base), await visit(base)];
    await reader.getByText("Live").waitFor();
    await writer.getByLabel("Token").fill(token);
    await writer.getByLabel("Title").fill("<b>milk</b>");
    await writer.getByLabel("Attachment").setInputFiles({ name: "a.txt", mimeType: "text/plain", buffer: Buffer.from("a") });
    await writer.getByRole("button", { name: "Add" }).click();
    await reader.getByText("<b>milk</b>").waitFor();
    await reader.getByRole("link", { name: "a.txt" }).waitFor();
    await writer.getByRole("button", { name: "Delete" }).click();
    await reader.getByText("<b>milk</b>").waitFor({ state: "detached" });
  },
};

try {
  await scenarios[scenario]();
} finally {
  await browser.close();
}
