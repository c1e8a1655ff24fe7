// The console in a real Chromium.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";
import { TEST_TIMEOUT } from "./wait.js";

export const launch = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });

/** What a user does with a page. It gathers all that must never happen in `faults`. */
export class Tab {
  faults = [];

  constructor(page, broker) {
    Object.assign(this, { page, broker });
    page.setDefaultTimeout(TEST_TIMEOUT);
    page.on("pageerror", (error) => this.faults.push(error.stack));
    page.on("dialog", (dialog) => this.faults.push(`a script opened "${dialog.message()}"`));
    page.on("request", (request) => request.url().includes(broker.url) || this.faults.push(`asked ${request.url()}`));
    page.on("console", (line) => {
      if (line.type() === "error" && !line.text().startsWith("Failed to load resource")) this.faults.push(line.text());
    });
  }

  async logIn(user = "guest", password = user === "guest" ? "guest" : "pässword") {
    if (!this.page.url().startsWith(this.broker.url)) await this.page.goto(this.broker.url);
    await this.fill({ User: user, Password: password });
    await this.press("Log in");
  }

  async open(route) {
    await this.page.getByRole("navigation", { name: "Sections" }).or(this.page.getByLabel("Menu")).first().waitFor();
    await this.page.goto(`${this.broker.url}/#/${route}`);
  }

  /** The open dialog, or else the page. */
  get top() {
    return this.page.locator("dialog, body:not(:has(dialog))");
  }

  button = (name, within = this.top) => within.getByRole("button", { name, exact: true });
  press = (name, within) => this.button(name, within).click();
  follow = (name) => this.page.getByRole("main").getByRole("link", { name, exact: true }).first().click();
  see = (text, within = this.top) => within.getByText(text).first().waitFor();
  card = (name) => this.page.locator(".card").and(this.page.getByLabel(name, { exact: true }));
  heading = (name) => this.page.getByRole("heading", { name, exact: true, level: 1 }).waitFor();
  column = (number, within = this.page) => within.locator(`.scroll td:nth-child(${number})`).allTextContents();

  async fill(fields) {
    for (const [label, value] of Object.entries(fields)) {
      const field = this.top.getByLabel(label, { exact: true }).last();
      const isChoice = await field.evaluate((element) => element.tagName === "SELECT");
      await (isChoice ? field.selectOption(value) : field.fill(value));
    }
  }

  /** Fills in the open dialog and submits it. */
  async answer(verb, fields = {}) {
    await this.page.getByRole("dialog").waitFor();
    await this.fill(fields);
    await this.press(verb);
    await this.page.getByRole("dialog").waitFor({ state: "detached" });
  }

  /** Ticks messages by their positions. */
  async choose(...names) {
    for (const name of names) await this.page.getByLabel(`Choose ${name}`, { exact: true }).check();
  }

  /** Chooses more than the page shows: `what` is "all that match" or "all in" a queue. */
  async chooseAll(what) {
    await this.choose("this page");
    await this.press(`Choose ${what}`);
  }

  async upload(name, contents) {
    await this.page
      .getByLabel("File")
      .setInputFiles({ name, mimeType: "application/json", buffer: Buffer.from(contents) });
    await this.press("Check the file");
  }

  async addPair(noun, name, value) {
    await this.press(`Add ${noun}`);
    await this.fill({ [`Name of the ${noun}`]: name, [`Value of the ${noun}`]: value });
  }
}
