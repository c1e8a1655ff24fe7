// A message's body, as text that the browser never interprets.

import { bytes } from "../lib/format.js";
import { html } from "../lib/html.js";

const MAX_HEX_BYTES = 1024;
const MAX_INDENT = 24;

/** @param {Payload} message */
export const bodyBytes = ({ payload, payload_encoding }) =>
  payload_encoding === "base64"
    ? Uint8Array.from(atob(payload), (c) => c.charCodeAt(0))
    : new TextEncoder().encode(payload);

/** @param {Partial<Payload>} message */
export const preview = ({ payload, payload_encoding, payload_bytes }) =>
  payload_encoding === "base64"
    ? html`<span class="muted">${bytes(payload_bytes)} of binary data</span>`
    : html`<code>${payload}</code>`;

/**
 * Only the spacing changes, so numbers, repeated names and escapes show as they were sent.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = (/** @type {number} */ change) => `\n${"  ".repeat(Math.min((depth += change), MAX_INDENT))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token.trim();
  });
}

/** @param {Uint8Array} all */
function hex(all) {
  const lines = [];
  for (let start = 0; start < Math.min(all.length, MAX_HEX_BYTES); start += 8) {
    const some = [...all.subarray(start, start + 8)];
    const digits = some.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = String.fromCharCode(...some.map((byte) => (byte > 32 && byte < 127 ? byte : 46)));
    lines.push(`${start.toString(16).padStart(4, "0")}  ${digits.padEnd(24)} ${letters}`);
  }
  return lines.join("\n");
}

/** @param {{message: Payload}} props */
export function Body({ message }) {
  const [all, isText] = [bodyBytes(message), message.payload_encoding === "string"];
  const shown = isText ? all.length : Math.min(all.length, MAX_HEX_BYTES);
  return html`
    <pre class="body" tabindex="0" aria-label="Body">${isText ? indented(message.payload) : hex(all)}</pre>
    ${shown < message.payload_bytes && html`<p class="muted">This is the first ${bytes(shown)}. Download it for the rest.</p>`}
  `;
}
