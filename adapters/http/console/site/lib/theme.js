// The light or dark theme.

import { Cell, storedCell } from "./cell.js";

/** The theme that the user has chosen. While it is empty, the system's theme applies. */
const chosen = storedCell(localStorage, "theme");
const system = matchMedia("(prefers-color-scheme: dark)");

export const theme = new Cell("light");

function apply() {
  const name = chosen.value || (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = name;
  theme.set(name);
}

chosen.watch(apply);
system.addEventListener("change", apply);
apply();

export const switchTheme = () => chosen.set(theme.value === "dark" ? "light" : "dark");
