import { Cell, storedCell } from "./cell.js";

/** Empty until the user chooses, and the system's theme holds until then. */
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
