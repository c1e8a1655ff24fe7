// A real broker, and its console in a real Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const TEST_TIMEOUT = 20_000;
const PROGRAM = process.env.CROSSDOCK ?? fileURLToPath(new URL("../../../../target/debug/crossdock", import.meta.url));

/** Calls `probe` until it no longer throws. */
export async function eventually(probe) {
  for (const deadline = Date.now() + TEST_TIMEOUT; ; await setTimeout(50)) {
    try {
      return await probe();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export const eventuallyEqual = (probe, expected) => eventually(async () => assert.deepEqual(await probe(), expected));

export const launch = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });

export class Broker {
  #folder = mkdtempSync(join(tmpdir(), "crossdock-"));
  #sockets = [];
  #process;
  #log = "";

  static async start(flags = []) {
    const broker = new Broker();
    const help = execFileSync(PROGRAM, ["serve", "--help"], { encoding: "utf8" });
    const listeners = ["--amqp", "--http", "--mqtt", "--stomp", "--grpc"].filter((flag) => help.includes(`${flag} `));
    const all = [
      "serve",
      "--data-dir",
      broker.#folder,
      ...listeners.flatMap((flag) => [flag, "127.0.0.1:0"]),
      ...flags,
    ];
    broker.#process = spawn(PROGRAM, all, { stdio: ["ignore", "ignore", "pipe"] });
    broker.#process.stderr.on("data", (text) => (broker.#log += text));
    await eventually(() => broker.port("amqp"));
    broker.url = `http://127.0.0.1:${broker.port("http")}`;
    return broker;
  }

  port(protocol) {
    const found = new RegExp(`listening protocol=${protocol} address=\\S+:(\\d+)\\s`).exec(this.#log);
    return Number(found?.[1] ?? assert.fail(`no ${protocol} listener in:\n${this.#log}`));
  }

  async stop() {
    for (const socket of this.#sockets) socket.destroy();
    if (this.#process.kill("SIGKILL")) await once(this.#process, "exit");
    rmSync(this.#folder, { recursive: true, force: true });
    assert.doesNotMatch(this.#log, /panicked at/);
  }

  async call(method, route, body) {
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    const response = await fetch(`${this.url}/api/${route}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${route}: ${text}`);
    return text && JSON.parse(text);
  }

  get = (route) => this.call("GET", route);
  put = (route, body = {}) => this.call("PUT", route, body);
  post = (route, body = {}) => this.call("POST", route, body);
  names = async (route) => (await this.get(route)).map(({ name }) => name);
  queue = (name, args = {}) => this.put(`queues/%2F/${encodeURIComponent(name)}`, { durable: true, arguments: args });
  exchange = (name, type, args = {}) =>
    this.put(`exchanges/%2F/${encodeURIComponent(name)}`, { type, arguments: args });
  bind = (exchange, queue, routing_key = "") => this.post(`bindings/%2F/e/${exchange}/q/${queue}`, { routing_key });
  depth = async (queue) => (await this.get(`queues/%2F/${queue}`)).messages;
  take = (queue, count, ackmode = "ack_requeue_false") => this.post(`queues/%2F/${queue}/get`, { count, ackmode });
  bodies = async (queue) => (await this.take(queue, 1000)).map(({ payload }) => payload);

  publish = (routing_key, payload, { exchange = "amq.default", ...properties } = {}) =>
    this.post(`exchanges/%2F/${exchange}/publish`, { routing_key, payload, properties });

  async user(name, tags, pattern = ".*") {
    await this.put(`users/${name}`, { password: "pässword", tags });
    await this.put(`permissions/%2F/${name}`, { configure: pattern, write: pattern, read: pattern });
  }

  /** A STOMP connection, with `send` for its frames. */
  async client() {
    const socket = connect(this.port("stomp"), "127.0.0.1")
      .setEncoding("utf8")
      .on("error", () => {});
    this.#sockets.push(socket);
    const line = ([name, value]) => `${name}:${value}\n`;
    socket.send = (command, headers, body = "") =>
      socket.write(`${command}\n${Object.entries(headers).map(line).join("")}\n${body}\0`);
    socket.send("CONNECT", { "accept-version": "1.2", host: "/", login: "guest", passcode: "guest" });
    await once(socket, "data");
    return socket.resume();
  }
}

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

  async addPair(noun, name, value) {
    await this.press(`Add ${noun}`);
    await this.fill({ [`Name of the ${noun}`]: name, [`Value of the ${noun}`]: value });
  }
}
