// Single sign-on, against an issuer that logs everyone in at once.

import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after } from "node:test";
import { scenario } from "./suite.js";

const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

function token() {
  const claims = { sub: "ann", aud: "broker", iss: issuer, scope: "broker.tag:management broker.read:*/*" };
  const parts = [{ alg: "RS256", kid: "1" }, claims].map((it) => Buffer.from(JSON.stringify(it)).toString("base64url"));
  return [...parts, sign("sha256", Buffer.from(parts.join(".")), privateKey).toString("base64url")].join(".");
}

// The code is the challenge, so the issuer needs no state.
const server = createServer(async (request, response) => {
  const { pathname, searchParams: asked } = new URL(request.url, issuer);
  const form = new URLSearchParams(await text(request));
  const answer = (json) => response.end(JSON.stringify(json));
  if (pathname === "/login") {
    const query = new URLSearchParams({ code: asked.get("code_challenge"), state: asked.get("state") });
    response.writeHead(302, { location: `${asked.get("redirect_uri")}?${query}` }).end();
  } else if (pathname === "/token") {
    const isRight = createHash("sha256").update(form.get("code_verifier")).digest("base64url") === form.get("code");
    answer(isRight ? { access_token: token() } : {});
  } else if (pathname === "/keys") {
    answer({ keys: [{ ...publicKey.export({ format: "jwk" }), kid: "1" }] });
  } else {
    answer({
      jwks_uri: `${issuer}/keys`,
      authorization_endpoint: `${issuer}/login`,
      token_endpoint: `${issuer}/token`,
    });
  }
});
await once(server.listen(0, "127.0.0.1"), "listening");
after(() => server.close().closeAllConnections());
const issuer = `http://127.0.0.1:${server.address().port}`;

scenario(
  "single sign-on ends on the page that was asked for, and an answer that nobody asked for logs nobody in",
  async (tab, broker) => {
    await broker.queue("orders");
    await tab.page.goto(`${broker.url}/?code=made-up&state=made-up#/queues`);
    await tab.press("Use single sign-on");
    await tab.heading("Queues");
    await tab.see("orders");
    assert.equal(tab.page.url(), `${broker.url}/#/queues`);
    assert.equal(tab.faults.splice(0).filter((fault) => !fault.startsWith(`asked ${issuer}/login?`)).length, 0);
  },
  {
    loggedIn: false,
    variables: {
      CROSSDOCK_LOGINS__BACKENDS: "internal,oauth2",
      CROSSDOCK_LOGINS__OAUTH2__AUDIENCE: "broker",
      CROSSDOCK_LOGINS__OAUTH2__ISSUER: issuer,
      CROSSDOCK_LOGINS__OAUTH2__CONSOLE_CLIENT_ID: "console",
    },
  },
);
