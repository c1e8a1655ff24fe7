// Real brokers for the tests: one node or a cluster, and their HTTP API.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { eventually, eventuallyEqual } from "./wait.js";

const PROGRAM = process.env.CROSSDOCK ?? fileURLToPath(new URL("../../../../target/debug/crossdock", import.meta.url));
const LISTENERS = ["--amqp", "--http", "--mqtt", "--stomp", "--grpc", "--stream"];

/** One vhost, as a client of one node sees it. */
class Vhost {
  #node;
  #name;
  #at;

  constructor(node, name) {
    [this.#node, this.#name, this.#at] = [node ?? this, name, encodeURIComponent(name)];
  }

  #route = (kind, name) => `${kind}/${this.#at}/${encodeURIComponent(name)}`;

  queue = (name, args = {}, durable = true) =>
    this.#node.put(this.#route("queues", name), { durable, arguments: args });
  exchange = (name, type, args = {}) => this.#node.put(this.#route("exchanges", name), { type, arguments: args });
  topic = (name, spec = {}) => this.#node.put(this.#route("topics", name), spec);
  bind = (exchange, queue, routing_key = "") =>
    this.#node.post(`bindings/${this.#at}/e/${exchange}/q/${queue}`, { routing_key });
  take = (queue, count, ackmode = "ack_requeue_false") =>
    this.#node.post(`${this.#route("queues", queue)}/get`, { count, ackmode });
  bodies = async (queue) => (await this.take(queue, 1000)).map(({ payload }) => payload);

  /** Counted by the queue's leader, so it is exact in a cluster too. */
  depth = async (queue) =>
    (await this.#node.post(`${this.#route("queues", queue)}/messages/count`, { all: true })).matched;

  publish = (routing_key, payload, { exchange = "amq.default", ...properties } = {}) =>
    this.#node.post(`${this.#route("exchanges", exchange)}/publish`, { routing_key, payload, properties });

  /** Sends `count` messages, and waits for the confirm of the last. */
  async fill(queue, count, body = (n) => `message ${n}`) {
    const client = await this.client();
    for (let n = 0; n < count; n++) {
      const receipt = n + 1 === count && { receipt: "last" };
      client.send("SEND", { destination: `/amq/queue/${queue}`, persistent: true, n, ...receipt }, body(n));
    }
    assert.match((await once(client, "data"))[0], /RECEIPT/);
    client.end();
  }

  async user(name, tags, pattern = ".*") {
    await this.#node.put(`users/${name}`, { password: "pässword", tags });
    await this.#node.put(this.#route("permissions", name), { configure: pattern, write: pattern, read: pattern });
  }

  /** A STOMP connection, with `send` for its frames. */
  async client() {
    const socket = this.#node.connect("stomp").setEncoding("utf8");
    const line = ([name, value]) => `${name}:${value}\n`;
    socket.send = (command, headers, body = "") =>
      socket.write(`${command}\n${Object.entries(headers).map(line).join("")}\n${body}\0`);
    socket.send("CONNECT", { "accept-version": "1.2", host: this.#name, login: "guest", passcode: "guest" });
    await once(socket, "data");
    return socket.resume();
  }

  /** Connects in the stream protocol, with a publisher and a subscription to `stream` that are both called `name`. */
  async streamClient(stream, name) {
    const socket = this.#node.connect("stream");
    const u16 = (value) => [value >> 8, value & 0xff];
    const u32 = (value) => [0, 0, ...u16(value)];
    const text = (value) => [...u16(Buffer.byteLength(value)), ...Buffer.from(value)];
    const ask = (key, ...fields) => {
      const frame = [...u16(key), ...u16(1), ...u32(key), ...fields.flat()];
      socket.write(Buffer.of(...u32(frame.length), ...frame));
      return once(socket, "data");
    };
    const [declarePublisher, subscribe, authenticate, open] = [0x01, 0x07, 0x13, 0x15];
    await ask(authenticate, text("ANONYMOUS"), u32(0));
    await ask(open, text(this.#name));
    await ask(declarePublisher, 0, text(name), text(stream));
    await ask(subscribe, 0, text(stream), u16(1), u16(10), u32(1), text("name"), text(name));
    socket.resume();
  }

  /** Connects as an MQTT 3.1.1 device with a stored session, does what `run` asks for, and leaves. */
  async device(id, run) {
    const socket = this.#node.connect("mqtt");
    const text = (value) => [0, Buffer.byteLength(value), ...Buffer.from(value)];
    const ask = (kind, bytes) => (socket.write(Buffer.of(kind, bytes.length, ...bytes)), once(socket, "data"));
    await ask(0x10, [...text("MQTT"), 4, 0xc0, 0, 60, ...text(id), ...text(`${this.#name}:guest`), ...text("guest")]);
    await run({
      subscribe: (filter) => ask(0x82, [0, 1, ...text(filter), 1]),
      retain: (topic, body) => ask(0x33, [...text(topic), 0, 1, ...Buffer.from(body)]),
    });
    await once(socket.end(Buffer.of(0xe0, 0)).resume(), "close");
  }
}

async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${server.address().port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

/** One node. It also stands for its vhost `/`. */
export class Broker extends Vhost {
  #folder = mkdtempSync(join(tmpdir(), "crossdock-"));
  #sockets = [];
  #process;
  #log = "";

  static async start(flags = [], variables = {}) {
    const broker = new Broker(null, "/");
    const help = execFileSync(PROGRAM, ["serve", "--help"], { encoding: "utf8" });
    const listeners = LISTENERS.filter((flag) => help.includes(`${flag} `)).flatMap((flag) => [flag, "127.0.0.1:0"]);
    broker.#process = spawn(PROGRAM, ["serve", "--data-dir", broker.#folder, ...listeners, ...flags], {
      stdio: ["ignore", "ignore", "pipe"],
      env: {
        ...process.env,
        ...variables,
        ...(flags.includes("--peers") && { CROSSDOCK_CLUSTER__SECRET: "the secret of these tests" }),
      },
    });
    broker.#process.stderr.on("data", (text) => (broker.#log += text));
    await eventually(() => ["amqp", "http"].map((protocol) => broker.port(protocol)));
    broker.url = `http://127.0.0.1:${broker.port("http")}`;
    return broker;
  }

  /** Starts `count` nodes, which form a cluster if they are several. */
  static async startAll(count, variables) {
    if (count === 1) return [await Broker.start([], variables)];
    const addresses = await freeAddresses(count);
    const peers = addresses.map((address, index) => `${index + 1}=${address}`).join(",");
    const start = (address, index) =>
      Broker.start(["--node-id", `${index + 1}`, "--cluster", address, "--peers", peers]);
    const nodes = await Promise.all(addresses.map(start));
    for (const node of nodes) {
      await eventuallyEqual(async () => (await node.get("cluster")).nodes.filter((it) => it.running).length, count);
    }
    return nodes;
  }

  in = (vhost) => new Vhost(this, vhost);

  port(protocol) {
    const found = new RegExp(`listening protocol=${protocol} address=\\S+:(\\d+)\\s`).exec(this.#log);
    return Number(found?.[1] ?? assert.fail(`no ${protocol} listener in:\n${this.#log}`));
  }

  connect(protocol) {
    const socket = connect(this.port(protocol), "127.0.0.1").on("error", () => {});
    this.#sockets.push(socket);
    return socket;
  }

  signal = (name) => this.#process.kill(name);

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
  delete = (route) => this.call("DELETE", route);
  names = async (route) => (await this.get(route)).map(({ name }) => name);
}
