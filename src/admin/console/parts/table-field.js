// An editor for a field table: arguments, headers, or a policy's definition.

/** @import {Table} from '../core/types.js' */
/** @import {Field} from './fields.js' */
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { LargeInteger, parseJson } from '../core/json.js';
import { button, iconButton } from './controls.js';
import { newId } from './fields.js';

/** @typedef {'text' | 'number' | 'boolean' | 'JSON'} Kind */

/**
 * @typedef {object} Setting
 * @property {Kind} kind
 * @property {string} [hint]
 * @property {'milliseconds' | 'bytes'} [unit]
 */

/** @type {Kind[]} */
const KINDS = ['text', 'number', 'boolean', 'JSON'];

/**
 * @param {string} label
 * @param {string} noun What one entry is called.
 * @param {{known?: Record<string, Setting>, value?: Table, closed?: boolean}} [options] Known names are suggested, and
 *   choose their kind. If it is `closed`, any other is doubted.
 * @returns {Field<Table>}
 */
export function tableField(label, noun, { known = {}, value = {}, closed = false } = {}) {
  const suggestions = h(
    'datalist',
    { id: newId() },
    Object.keys(known).map((name) => h('option', { value: name })),
  );
  const rows = h('div', { class: 'entries' });
  /** @type {Set<() => [string, unknown]>} */
  const readers = new Set();

  /**
   * @param {string} initialName
   * @param {unknown} initial
   */
  function addRow(initialName, initial) {
    const shared = { spellcheck: 'false', autocomplete: 'off' };
    const name = h('input', {
      'aria-label': 'Key',
      placeholder: 'Key',
      list: suggestions.id,
      required: true,
      ...shared,
    });
    const text = h('input', { 'aria-label': 'Value', placeholder: 'Value', ...shared });
    const kind = h(
      'select',
      { 'aria-label': 'Kind' },
      KINDS.map((each) => h('option', {}, each)),
    );
    [name.value, text.value, kind.value] = [initialName, format.field(initial), kindOf(initial)];
    const note = h('small', { id: newId() });
    text.setAttribute('aria-describedby', note.id);
    function explain() {
      const setting = Object.hasOwn(known, name.value) && known[name.value];
      note.className = setting ? '' : 'doubt';
      note.textContent = setting ? describe(setting, text.value) : closed ? doubt(name.value, Object.keys(known)) : '';
    }
    text.oninput = explain;
    name.oninput = () => {
      if (Object.hasOwn(known, name.value)) kind.value = known[name.value].kind;
      explain();
    };
    explain();
    /** @type {() => [string, unknown]} */
    const read = () => [name.value, parse(name.value, text.value, kind.value)];
    const remove = iconButton('close', `Remove ${noun}`, () => {
      readers.delete(read);
      row.remove();
      add.focus();
    });
    const row = h('div', { class: 'entry' }, name, text, kind, remove, note);
    readers.add(read);
    rows.append(row);
    return name;
  }

  function read() {
    const entries = [...readers].map((reader) => reader());
    const twice = entries.find(([name], index) => entries.findIndex(([other]) => other === name) < index);
    if (twice) throw new Error(`"${twice[0]}" is given twice.`);
    return Object.fromEntries(entries);
  }

  const add = button(`Add ${noun}`, () => addRow('', '').focus(), 'small');
  for (const [name, initial] of Object.entries(value)) addRow(name, initial);
  return { element: h('fieldset', { class: 'field' }, h('legend', {}, label), rows, add, suggestions), value: read };
}

/**
 * @param {Setting} setting
 * @param {string} text
 */
function describe({ hint, unit }, text) {
  const amount = /^\d+$/.test(text) && (unit === 'bytes' ? format.bytes : format.span)(Number(text));
  return [hint, unit && (amount ? `In ${unit}: this is ${amount}.` : `In ${unit}.`)].filter(Boolean).join(' ');
}

/**
 * What to say of a name that is not among the known ones.
 * @param {string} name
 * @param {string[]} known
 */
export function doubt(name, known) {
  if (!name) return '';
  const pairs = (/** @type {string} */ text) => new Set([...text].map((_, at) => text.slice(at, at + 2)));
  const own = pairs(name.toLowerCase().replaceAll('_', '-'));
  const scored = known.map((other) => {
    const theirs = pairs(other);
    return { other, likeness: (2 * [...own].filter((pair) => theirs.has(pair)).length) / (own.size + theirs.size) };
  });
  const [best] = scored.sort((a, b) => b.likeness - a.likeness);
  return `The broker has no such setting.${best?.likeness >= 0.6 ? ` Did you mean ${best.other}?` : ''}`;
}

/**
 * @param {unknown} value
 * @returns {Kind}
 */
function kindOf(value) {
  const type = value instanceof LargeInteger ? 'number' : typeof value;
  if (type === 'string') return 'text';
  return type === 'number' || type === 'boolean' ? type : 'JSON';
}

/**
 * @param {string} name
 * @param {string} text
 * @param {string} kind
 */
function parse(name, text, kind) {
  if (kind === 'text') return text;
  const wanted = { number: 'a number', boolean: 'true or false' }[kind] ?? kind;
  const wrong = new Error(`"${name}" must be ${wanted}, not "${text}".`);
  let value;
  try {
    value = parseJson(text);
  } catch {
    throw wrong;
  }
  if (kind !== 'JSON' && kindOf(value) !== kind) throw wrong;
  if (/^\s*-?\d+\s*$/.test(text) && typeof value === 'number' && !Number.isSafeInteger(value)) {
    throw new Error(`"${name}" is too large for this browser to send exactly.`);
  }
  return value;
}
