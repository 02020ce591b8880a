// The fields of a form. Each has an element to show and a way to read its value.

/** @import {Attributes} from '../core/dom.js' */
import { parameter } from '../core/address.js';
import { get, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { vhostNames } from './filters.js';

/**
 * @template T
 * @typedef {{element: HTMLElement, value: () => T}} Field
 */

/** @typedef {Attributes & {hint?: string, half?: boolean}} Options Beside these two, the control's attributes. */

let lastId = 0;

export const newId = () => `field-${++lastId}`;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {{hint?: string, half?: boolean}} options
 */
function labelled(label, control, { hint, half }) {
  control.id = newId();
  const note = hint && h('small', { id: newId() }, hint);
  if (note) control.setAttribute('aria-describedby', note.id);
  return h('div', { class: half ? 'field half' : 'field' }, h('label', { for: control.id }, label), control, note);
}

/**
 * @param {string} label
 * @param {Options} [options]
 * @returns {Field<string> & {input: HTMLInputElement}}
 */
export function textField(label, { hint, half, ...attributes } = {}) {
  const input = h('input', { spellcheck: 'false', autocomplete: 'off', autocapitalize: 'off', ...attributes });
  return { element: labelled(label, input, { hint, half }), value: () => input.value, input };
}

/**
 * The name of something new.
 * @param {Options} [options]
 */
export function newNameField(options) {
  const [field, note] = [textField('Name', { required: true, ...options }), h('small', { class: 'doubt' })];
  field.input.oninput = () => {
    note.textContent =
      field.value() === field.value().trim() ? '' : 'It has a space at one end, which will be part of it.';
  };
  field.element.append(note);
  return field;
}

/**
 * A file that the user has chosen. A browser refuses to read one that has been edited since.
 * @param {string} label
 * @param {Options} [options]
 * @returns {Field<Promise<File>>}
 */
export function fileField(label, options) {
  const { element, input } = textField(label, { type: 'file', required: true, ...options });
  async function value() {
    const file = input.files?.[0];
    if (!file) throw new Error('Choose a file.');
    const reader = file.stream().getReader();
    await reader.read().catch(() => {
      input.value = '';
      throw new Error(`${file.name} has changed or gone since you chose it. Choose it again.`);
    });
    reader.cancel();
    return file;
  }
  return { element, value };
}

/**
 * A whole number, or null when left empty.
 * @param {string} label
 * @param {Options} [options]
 * @returns {Field<number | null>}
 */
export function numberField(label, options) {
  const { element, input } = textField(label, { type: 'number', max: Number.MAX_SAFE_INTEGER, ...options });
  return { element, value: () => (input.value ? input.valueAsNumber : null) };
}

/**
 * @param {string} label
 * @returns {Field<string>}
 */
export function textArea(label) {
  const area = h('textarea', { rows: 6, spellcheck: 'false' });
  return { element: labelled(label, area, {}), value: () => area.value };
}

/**
 * @param {string} label
 * @param {(string | [value: string, text: string])[]} choices
 * @param {Options} [options]
 * @returns {Field<string>}
 */
export function selectField(label, choices, { hint, half, value: chosen, ...attributes } = {}) {
  const all = choices.map((choice) => {
    const [value, text] = typeof choice === 'string' ? [choice, format.name(choice)] : choice;
    return h('option', { value, selected: value === chosen }, text);
  });
  const select = h('select', attributes, all);
  return { element: labelled(label, select, { hint, half }), value: () => select.value };
}

/**
 * @param {string} label
 * @param {boolean} [checked]
 * @param {string} [hint]
 * @returns {Field<boolean>}
 */
export function checkField(label, checked = false, hint) {
  const input = h('input', { type: 'checkbox', checked });
  const element = labelled(label, input, { hint });
  element.classList.add('check');
  return { element, value: () => input.checked };
}

/**
 * The vhosts that the user sees, starting at the one that the page is filtered by.
 * @param {string} [fixed] The only choice, when the vhost is already settled.
 */
export async function vhostField(fixed) {
  const names = fixed === undefined ? await vhostNames() : [fixed];
  return selectField('Vhost', names, { value: parameter('vhost'), required: true, half: true });
}

/**
 * A name, with suggestions from one of the API's lists as the user types.
 * @param {string} label
 * @param {() => string} list
 * @param {Options} [options]
 */
export function nameField(label, list, options) {
  const suggestions = h('datalist', { id: newId() });
  const field = textField(label, { required: true, list: suggestions.id, ...options });
  let search = new AbortController();
  field.input.oninput = field.input.onfocus = async () => {
    search.abort();
    search = new AbortController();
    const query = { page: 1, page_size: 20, columns: 'name', name: field.value() };
    // The form works without suggestions, and submitting it reports whatever is wrong.
    /** @type {{items: {name: string}[]} | null} */
    const page = await get(withQuery(list(), query), search.signal).catch(() => null);
    if (page) suggestions.replaceChildren(...page.items.map(({ name }) => h('option', { value: name })));
  };
  field.element.append(suggestions);
  return field;
}

/**
 * Words set apart by commas or spaces.
 * @param {string} text
 */
export const words = (text) => text.split(/[\s,]+/).filter(Boolean);
