// Forms. The browser holds what is typed, so a refresh of the page's data never disturbs it.

import { get } from "../lib/api.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { toInput, parseInput } from "../lib/json.js";
import { useLive } from "../lib/live.js";
import { defaultVhost, loadAccess, vhosts } from "../lib/session.js";
import { useId } from "../vendor/hooks.js";
import { Button, Failure } from "./parts.js";

const keyOf = (/** @type {FormData} */ data) =>
  JSON.stringify(
    [...data]
      .filter(([name]) => name !== "any-count")
      .map(([name, value]) => [
        name,
        value instanceof File ? [value.name, value.size, value.name && value.lastModified] : value,
      ]),
  );

/** What a form holds. */
export class Values {
  /**
   * @param {FormData} data
   * @param {FormData} initial what the form held when it opened
   */
  constructor(data, initial) {
    this.data = data;
    this.initial = initial;
  }

  /** Equal for two forms that ask for the same change. */
  get key() {
    return keyOf(this.data);
  }

  /**
   * Whether the user has changed this field, or any.
   * @param {string} [name]
   */
  isChanged = (name) => (name ? this.data.get(name) !== this.initial.get(name) : this.key !== keyOf(this.initial));

  /** @param {string} name */
  text = (name) => String(this.data.get(name) ?? "");

  /** @param {string} name */
  flag = (name) => this.data.has(name);

  /**
   * A whole number of some smaller unit, of which one typed is `scale`. Undefined if the field is empty.
   * @param {string} name
   */
  number = (name, scale = 1) => (this.text(name) ? Math.round(Number(this.text(name)) * scale) : undefined);

  /** @param {string} name */
  all = (name) => this.data.getAll(name).map(String);

  /**
   * What a `Pairs` field holds.
   * @param {string} name
   * @returns {Table}
   */
  table(name) {
    const values = this.all(`${name}.value`);
    // These name something, so "404" is text there.
    const read = (/** @type {string} */ key, /** @type {string} */ text) =>
      /(exchange|queue|-key|upstream(-set)?)$/.test(key) && typeof parseInput(text) !== "string"
        ? text
        : parseInput(text);
    const rows = this.all(`${name}.name`).map((key, index) => [key.trim(), read(key.trim(), values[index])]);
    return Object.fromEntries(rows.filter(([key]) => key));
  }
}

/**
 * Puts the form's labels in the place of the API's names, which each field lists in `data-api`.
 * @type {(error: any, form: HTMLFormElement) => unknown}
 */
function inTheFormsWords(error, form) {
  /** @type {(whole: string, name: string) => string} */
  const label = (whole, name) => {
    const field = /** @type {HTMLInputElement | null} */ (form.querySelector(`[data-api~="${name}"]`));
    return field ? `“${field.labels?.[0].textContent}”` : whole;
  };
  if (typeof error?.message === "string")
    error.message = error.message.replace(/(?:invalid arg )?'([\w-]+)'(?=:| must| is| may)/g, label);
  return error;
}

/** A double click, or a key that is held down, is one press. */
const ignoreRepeats = (/** @type {MouseEvent & KeyboardEvent} */ event) =>
  (event.detail > 1 || (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement))) &&
  event.preventDefault();

/**
 * Shows why `submit` failed, and lets the user try again.
 * @param {object} props
 * @param {(values: Values) => unknown} props.submit
 * @param {string} props.verb
 * @param {boolean} [props.danger]
 * @param {boolean} [props.disabled]
 * @param {View} [props.cancel]
 * @param {(event: Event) => void} [props.onInput]
 * @param {View} props.children
 */
export function Form({ submit, verb, danger, disabled, cancel, onInput, children }) {
  const [{ busy, error }, setState] = useState(/** @type {{busy?: boolean, error?: unknown}} */ ({}));
  const element = useRef(/** @type {HTMLFormElement | null} */ (null));
  const own = useRef({ initial: new FormData(), isBusy: false }).current;
  useLayoutEffect(() => void (own.initial = new FormData(element.current ?? undefined)), []);

  async function send(/** @type {SubmitEvent} */ event) {
    event.preventDefault();
    if (own.isBusy || disabled) return;
    const form = /** @type {HTMLFormElement} */ (event.currentTarget);
    own.isBusy = true;
    setState({ busy: true });
    try {
      await submit(new Values(new FormData(form), own.initial));
      setState({});
    } catch (error) {
      setState({ error: inTheFormsWords(error, form) });
    }
    own.isBusy = false;
  }

  return html`<form class="form" ref=${element} onSubmit=${send} onInput=${onInput} onKeyDown=${ignoreRepeats}>
    ${children}${error && html`<${Failure} error=${error} />`}
    <footer>
      ${cancel}
      <${Button} type="submit" kind=${danger ? "danger solid" : "solid"} aria-busy=${!!busy} disabled=${disabled}
        onClick=${ignoreRepeats}>${verb}<//>
    </footer>
  </form>`;
}

/** @param {{label: string, hint?: View, control: (props: object) => View}} props */
function Labelled({ label, hint, control }) {
  const id = useId();
  return html`<div class="field">
    <label for=${id}>${label}</label>
    ${control({ id, "aria-describedby": hint ? `${id}-hint` : undefined })}
    ${hint && html`<small id="${id}-hint" class="muted">${hint}</small>`}
  </div>`;
}

/** @param {{label: string, hint?: View, value?: string, rows?: number}} props */
export const Field = ({ label, hint, value, ...rest }) =>
  html`<${Labelled} label=${label} hint=${hint} control=${(/** @type {object} */ ids) =>
    html`<${rest.rows ? "textarea" : "input"} defaultValue=${value} autocomplete="off" spellcheck=${false} ...${ids} ...${rest} />`} />`;

/** @param {{label: string, hint?: View, value?: string, options: (string | [string, string])[]}} props */
export function Choice({ label, hint, value, options, ...rest }) {
  const option = (/** @type {string | [string, string]} */ given) => {
    const [name, text] = typeof given === "string" ? [given, given] : given;
    return html`<option value=${name} selected=${name === value}>${text}</option>`;
  };
  return html`<${Labelled} label=${label} hint=${hint}
    control=${(/** @type {object} */ ids) => html`<select ...${ids} ...${rest}>${options.map(option)}</select>`} />`;
}

/** @param {{label: string, hint?: string, checked?: boolean}} props */
export const Check = ({ label, hint, checked, ...rest }) =>
  html`<label class="check">
    <input type="checkbox" defaultChecked=${checked} ...${rest} />
    <span>${label}${hint && html` <span class="muted">${hint}</span>`}</span>
  </label>`;

/** The name of a new thing. One with a space at an end could not be told from its neighbour in a list. */
export const NewName = (/** @type {object} */ props) =>
  html`<${Field} label="Name" name="name" required pattern="\\S(.*\\S)?" title="A name cannot start or end with a space."
    data-api="name" ...${props} />`;

/** It is shown even if there is one vhost, so that nothing is ever made in a vhost that the form does not name. */
export function VhostChoice(/** @type {object} */ props) {
  useLive(loadAccess, [], { once: true });
  return html`<${Choice} label="Vhost" name="vhost" options=${vhosts.use()} value=${useRef(defaultVhost()).current} ...${props} />`;
}

/**
 * A name, with the first few that match it in the list at `route` as suggestions.
 * @param {{route: string, label: string, value?: string}} props
 */
export function NameField({ route, ...rest }) {
  const [id, [name, setName]] = [useId(), useState("")];
  /** @type {Live<Paged<{name: string}>>} */
  const { data } = useLive(
    (signal) => get(route, { search: name, page: 1, page_size: 20, columns: "name" }, signal),
    [route, name],
    { once: true },
  );
  return html`<${Field} list=${id} onInput=${(/** @type {InputOf} */ event) => setName(event.currentTarget.value)} ...${rest} />
    <datalist id=${id}>${data?.items.map((row) => row.name && html`<option value=${row.name} />`)}</datalist>`;
}

/**
 * Rows of a name and a value. `known` has the usual names, each with an example of its value.
 * @param {{name: string, label: string, noun: string, value?: Table, known?: Record<string, string>}} props
 */
export function Pairs({ name, label, noun, value = {}, known = {} }) {
  const [id, next] = [useId(), useRef(0)];
  const row = (key = "", text = "", isNew = false) => ({ id: next.current++, key, text, isNew });
  const [rows, setRows] = useState(() => Object.entries(value).map(([key, given]) => row(key, toInput(given))));
  const draw = (/** @type {ReturnType<typeof row>} */ own) => {
    const rename = (/** @type {InputOf} */ { currentTarget }) =>
      setRows(rows.map((other) => (other === own ? { ...own, key: currentTarget.value } : other)));
    const focusOnce = (/** @type {HTMLElement | null} */ input) => {
      if (input && own.isNew) input.focus();
      own.isNew = false;
    };
    return html`<div class="pair" key=${own.id}>
      <input name="${name}.name" aria-label="Name of the ${noun}" placeholder="Name" list=${id} value=${own.key}
        onInput=${rename} ref=${focusOnce} autocomplete="off" spellcheck=${false} />
      <input name="${name}.value" aria-label="Value of the ${noun}" defaultValue=${own.text} autocomplete="off" spellcheck=${false}
        placeholder=${Object.hasOwn(known, own.key) ? known[own.key] : "Value"} />
      <${Button} icon="x" kind="quiet" label="Remove this ${noun}" onClick=${() => setRows(rows.filter((other) => other !== own))} />
    </div>`;
  };
  return html`<fieldset class="field">
    <legend>${label}</legend>
    ${rows.map(draw)}
    <datalist id=${id}>${Object.keys(known).map((key) => html`<option value=${key} />`)}</datalist>
    ${rows.length > 0 && html`<small class="muted">Numbers, true, false and [lists] are read as JSON. Quotes keep them text.</small>`}
    <div><${Button} icon="plus" kind="quiet" onClick=${() => setRows([...rows, row("", "", true)])}>Add ${noun}<//></div>
  </fieldset>`;
}
