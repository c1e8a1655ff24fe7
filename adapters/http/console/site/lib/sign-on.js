// Logging in at an OpenID Connect issuer. The broker talks to the issuer, so this page contacts no other host.

import { posting, send } from "./api.js";

const PENDING = "sign-on";

const ownAddress = () => location.origin + location.pathname;

const newSecret = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(32)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Leaves for the issuer's login page. */
export async function startSignOn() {
  const [state, verifier] = [newSecret(), newSecret()];
  const { url } = await send(posting("sign-on", { redirect_uri: ownAddress(), state, verifier }));
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

/**
 * The access token, if the browser has just come back from the issuer.
 * @returns {Promise<string | undefined>}
 */
export async function finishSignOn() {
  const answer = new URLSearchParams(location.search);
  const { state, verifier, page } = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  // Only an answer to this tab's own request counts, or another site could log the user in as someone else.
  if (!state || answer.get("state") !== state) return undefined;
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", ownAddress());
  if (page) location.replace(page);
  const code = answer.get("code");
  if (!code) throw new Error(answer.get("error_description") ?? answer.get("error") ?? "the issuer has refused it");
  return (await send(posting("sign-on/token", { redirect_uri: ownAddress(), code, verifier }))).token;
}
