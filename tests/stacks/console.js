// Drives the console as an operator would: node console.js SCENE SETTINGS_AS_JSON
import assert from "node:assert";
import { chromium } from "playwright-core";

const [scene, settings] = process.argv.slice(2);
const { url, token, observerToken, pid, folder } = JSON.parse(settings);
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage({ viewport: { width: 1240, height: 900 } });
const [errors, requests] = [[], []];
page.on("pageerror", (error) => errors.push(error));
page.on("request", (request) => requests.push(request.url()));
page.on("dialog", (dialog) => dialog.accept());

async function see(text, picture) {
  await page.getByText(text).first().waitFor();
  if (picture) await page.screenshot({ path: `${folder}/${picture}.png`, fullPage: true });
}

const open = (name) => page.getByRole("link", { name, exact: typeof name === "string" }).first().click();
const button = (name) => page.getByRole("button", { name, exact: true }).first();
const type = async (field, text) => {
  await field.fill(text);
  await field.press("Enter");
};
const trace = (id) => type(page.getByLabel("Message to trace"), id);

async function twoMorePolls() {
  for (let poll = 0; poll < 3; poll++) await page.waitForResponse(/api\/status/);
}

async function tour() {
  await page.goto(url);
  await see("The token is in the node's data folder", "sign-in");
  await type(page.getByLabel("Token"), "abc’def");
  await see("That is not a token");
  await type(page.getByLabel("Token"), "wrong");
  await see("That token is not this node's");
  await type(page.getByLabel("Token"), `“${token.trim()}”`);
  await twoMorePolls();
  await see("stuck for", "overview");
  await see("endpoint sessions");
  await see(/^\d\d:\d\d:\d\d UTC$/);
  await open("invoices");
  await see("The front of invoices", "queue");
  await button("Set aside").click();
  await see("Set aside ");
  for (const [tab, text] of [["Conditions", "read by audit@hq"], ["Reply policies", "to its caller"], ["Channels", "prices.eur"], ["Fleet", "4 of 5 nodes"]]) {
    await open(tab);
    await see(text, tab);
  }
  await open("Archive");
  await type(page.getByLabel("Indexed value"), "nose=4711");
  await see("did you mean `note`");
  await type(page.getByLabel("Indexed value"), "note=4711");
  await see("1 message shown", "archive");

  await open("Dead letters");
  await see("<img src=x", "dead-letters");
  await page.locator("tr", { hasText: "rejected" }).getByRole("link").click();
  await see("The service's answer", "message");
  await see("HTTP 500");
  await see(/<script>.*pwned/);
  assert.equal(await page.locator("main script, main img").count(), 0);
  assert.equal(await page.evaluate(() => globalThis.pwned), undefined);
  const id = await page.locator("h2 code").innerText();

  await trace("no-such-order");
  await see("was not found");
  assert.equal(await button("Redrive").count(), 0);
  await page.goto(`${url}#token=${observerToken}`);
  await see("read only");
  await see("stuck for");
  assert.deepEqual(await page.locator("main button").allInnerTexts(), ["Refresh"]);
  await button("Sign out").click();
  await see("The token is in the node's data folder");
  assert.equal(await page.evaluate(() => globalThis.sessionStorage.length), 0);

  await page.goto(`${url}#token=${token}`);
  await trace(id);
  await button("Redrive").click();
  await see("Redrove 1 dead letter.");
  await button("Redrive").waitFor({ state: "detached" });
  await Promise.all([page.waitForRequest(/api\/trace/), trace(id)]);
  await see("processed, and removed from orders");
}

async function hub() {
  const headline = (text) => page.locator("#headline", { hasText: text }).waitFor();
  await page.goto(`${url}#token=${token}`);
  await headline("59 links down: site-1 > hub");
  await page.locator(".graph text", { hasText: /^unknown$/ }).and(page.locator('[fill="#7b8798"]')).waitFor();
  await see("58 of 59 down", "hub");
  assert.ok((await page.evaluate(() => globalThis.document.body.scrollHeight)) < 1400);

  // Selected text stops nothing.
  await page.locator("#headline").selectText();
  await twoMorePolls();
  process.kill(pid, "SIGSTOP");
  try {
    await page.getByText(/These figures are \d+\ss old/).waitFor({ timeout: 10_000 });
    await headline("Not known");
    await see("Out of date", "frozen");
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await headline("Needs attention");

  await page.setViewportSize({ width: 380, height: 700 });
  await button("Pause").focus();
  const position = () => page.evaluate(() => [globalThis.scrollY, globalThis.document.activeElement.closest(".scrolls")?.scrollLeft, globalThis.document.activeElement.textContent]);
  const before = await position();
  assert.ok(before[0] > 0 && before[1] > 0);
  await twoMorePolls();
  assert.deepEqual(await position(), before);
  assert.equal(await page.evaluate(() => globalThis.document.documentElement.scrollWidth), 380);
  await page.keyboard.press("Enter");
  await headline("1 link paused: hq > hub");
  await see("is paused", "phone");
  assert.equal((await position())[2], "Resume");
}

async function letters() {
  await page.goto(`${url}#token=${token}`);
  await open("Dead letters");
  await see("50 of 2,006", "thousands");
  await open(/^queue-full 6/);
  await see("6 of 6");
  await button("Redrive").click();
  await see("5 of 5");
  // The next row has moved under the pointer by the time that a slow second click comes.
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await twoMorePolls();
  await see("5 of 5");
  await button("Redrive").dblclick();
  await see("4 of 4");
  await twoMorePolls();
  await button("Redrive all 4").click();
  await see("Redrove 2 of 4. The other 2 did not go");

  await open(/^unroutable 2,000/);
  await see("50 of 2,000");
  const first = () => page.locator("tbody a").first().innerText();
  const oldest = await first();
  await open("Next");
  await see("First");
  await page.getByRole("link", { name: oldest }).waitFor({ state: "detached" });
  assert.notEqual(await first(), oldest);
  await page.getByLabel("Select this page").check();
  await twoMorePolls();
  await button("Purge 50 selected").click();
  await see("Purged 50 dead letters.");
  await open("First");
  await see(oldest);
}

try {
  await { tour, hub, letters }[scene]();
  assert.deepEqual([errors, requests.filter((request) => !request.startsWith(url))], [[], []]);
} catch (error) {
  console.error(errors, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
