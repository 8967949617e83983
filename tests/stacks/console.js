// Drives the console as an operator would: node console.js URL TOKEN OBSERVER_TOKEN SCREENSHOT_FOLDER
import assert from "node:assert";
import { chromium } from "playwright-core";

async function main([url, token, observerToken, folder]) {
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
  const page = await browser.newPage({ viewport: { width: 1240, height: 900 } });
  const [errors, requests] = [[], []];
  page.on("pageerror", (error) => errors.push(error));
  page.on("request", (request) => requests.push(request.url()));
  const see = async (text, name) => {
    await page.getByText(text).first().waitFor();
    await page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
  };
  const open = (name) => page.getByRole("link", { name, exact: true }).click();

  await page.goto(url);
  await see("The token is in the node's data folder", "sign-in");
  await page.getByPlaceholder("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.waitForFunction(() => globalThis.document.querySelector(".chart polyline")?.points.length > 4);
  await see("stuck for", "overview");
  await open("invoices");
  await see("The front of invoices", "queue");
  for (const [tab, text] of [["Conditions", "read by audit@hq"], ["Reply policies", "to its caller"], ["Channels", "prices.eur"]]) {
    await open(tab);
    await see(text, tab);
  }

  await open("Dead letters");
  await see("<img src=x", "dead-letters");
  await page.locator("tr", { hasText: "rejected" }).getByRole("link").click();
  await see("Transfer envelope", "message");
  assert.match(await page.locator("pre").first().innerText(), /<script>.*pwned/);
  assert.equal(await page.locator("main script, main img").count(), 0);
  assert.equal(await page.evaluate(() => globalThis.pwned), undefined);

  const observer = await browser.newPage();
  await observer.goto(`${url}#token=${observerToken}`);
  await observer.getByText("stuck for").waitFor();
  assert.equal(await observer.locator("main button").count(), 0);

  await page.getByRole("button", { name: "Redrive" }).click();
  await page.getByRole("button", { name: "Redrive" }).waitFor({ state: "detached" });
  assert.deepEqual([errors, requests.filter((request) => !request.startsWith(url))], [[], []]);
  await browser.close();
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
