// Preact, with templates that need no compiler. A value in a template is always text, never markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export const html = htm.bind(h);
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
