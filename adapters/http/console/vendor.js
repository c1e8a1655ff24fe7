// Copies the console's libraries from node_modules into site/vendor, with their licences.
// With --check, fails if what is there differs from the versions in package-lock.json.

import { readFileSync, writeFileSync } from "node:fs";

const ICONS = `
  activity archive arrow-down arrow-right-left arrow-up cable check chevron-left chevron-right circle-check copy download
  file-braces folder-tree gauge inbox keyboard layers log-out menu moon pause pencil play plus radio-tower rotate-ccw
  scroll-text search send server shield-check skull split sun trash triangle-exclamation-point undo-2 upload users waypoints
  workflow x clock`;

const read = (path) => readFileSync(new URL(`node_modules/${path}`, import.meta.url), "utf8");

// Browsers resolve no package names, and the source maps are not served.
const library = (path) =>
  read(path)
    .replace(/from ?"preact"/, 'from"./preact.js"')
    .replace(/^\/\/# sourceMappingURL=.*\n?/m, "");

function icons() {
  const all = JSON.parse(read("lucide-static/icon-nodes.json"));
  const line = (name) => `  "${name}": ${JSON.stringify(all[name] ?? fail(`Lucide has no icon ${name}`))},\n`;
  return `export default {\n${ICONS.trim().split(/\s+/).map(line).join("")}};\n`;
}

function licence([name, file = "LICENSE"]) {
  return `${name} ${JSON.parse(read(`${name}/package.json`)).version}\n\n${read(`${name}/${file}`).trim()}\n`;
}

function fail(message) {
  throw new Error(message);
}

const packages = [["preact"], ["htm"], ["uplot"], ["@dagrejs/dagre"], ["@dagrejs/graphlib"], ["lucide-static"]];
const files = {
  "preact.js": library("preact/dist/preact.module.js"),
  "hooks.js": library("preact/hooks/dist/hooks.module.js"),
  "htm.js": library("htm/dist/htm.module.js"),
  "uplot.js": `${library("uplot/dist/uPlot.iife.min.js")}export default uPlot;\n`,
  "uplot.css": library("uplot/dist/uPlot.min.css"),
  "dagre.js": library("@dagrejs/dagre/dist/dagre.esm.js"),
  "icons.js": icons(),
  "LICENSES.txt": packages.map(licence).join(`\n${"-".repeat(80)}\n\n`),
};

for (const [name, text] of Object.entries(files)) {
  const path = new URL(`site/vendor/${name}`, import.meta.url);
  if (!process.argv.includes("--check")) writeFileSync(path, text);
  else if (readFileSync(path, "utf8") !== text) fail(`site/vendor/${name} is out of date: run \`npm run vendor\``);
}
