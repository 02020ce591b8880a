// Modal dialogs: forms, and questions before destruction.

/** @import {Content} from '../core/dom.js' */
import { reasonOf } from '../core/api.js';
import { h, patch } from '../core/dom.js';
import * as format from '../core/format.js';
import { refreshAll } from '../core/view.js';
import { button, toast } from './controls.js';
import { notice } from './panel.js';

/** In milliseconds: for how long a button ignores presses, so that a second tap does not answer what nobody has read. */
const GUARD_TIME = 500;

/**
 * The browser keeps the focus inside, closes it on Escape, and then gives the focus back.
 * @param {string} label
 * @param {string} look
 * @param {Content[]} content
 */
export function openDialog(label, look, ...content) {
  const dialog = h('dialog', { class: look, 'aria-label': label }, ...content);
  const close = () => dialog.close();
  addEventListener('hashchange', close);
  dialog.onclose = () => {
    removeEventListener('hashchange', close);
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * What to tell the user. Text alone is good news. `false` keeps the form open, and `true` or nothing just closes it.
 * @typedef {string | {tone: 'good' | 'warning', text: string} | boolean | void} Outcome
 */

/**
 * @template Checked
 * @typedef {object} Form What `check` or `submit` throws is shown in the form, which keeps its input.
 * @property {string} title
 * @property {string} action The label of the button that submits it.
 * @property {(signal: AbortSignal) => Promise<Checked>} [check] Comes first, and changes nothing, so Cancel ends it.
 * @property {(checked: Checked, stop: AbortSignal) => Promise<Outcome>} submit Cannot be cancelled.
 * @property {boolean} [stoppable] `submit` works in steps, and ends after the current one when `stop` aborts.
 * @property {(signal: AbortSignal) => Promise<unknown>} [load] It cannot be submitted until this has succeeded.
 * @property {Content} [text]
 * @property {({element: Element} | false | undefined)[]} [fields]
 * @property {boolean} [question] It asks for a yes. The focus starts on Cancel, so that a stray Enter gives none.
 * @property {boolean} [danger]
 * @property {boolean} [repeat] It stays open, to be submitted again.
 */

/**
 * Resolves when it has closed, to whether it was carried out. A form's `submit` can so return a question's answer.
 * @template [Checked=void]
 * @param {Form<Checked>} options
 * @returns {Promise<boolean>}
 */
export function openForm(options) {
  const { title, action, check, submit, load, text, fields = [], stoppable, question, danger, repeat } = options;
  const [closing, outcome] = [new AbortController(), h('div', { class: 'outcome', role: 'alert' })];
  const label = repeat ? 'Close' : 'Cancel';
  const cancel = button(label, () => (running ? running.abort() : dialog.close()));
  // The second click of a double click is meant for whatever was there before.
  const onclick = (/** @type {MouseEvent} */ event) => void (event.detail > 1 && event.preventDefault());
  const primary = h('button', { class: danger ? 'primary danger' : 'primary', onclick }, action);
  const content = [text && h('p', {}, text), ...fields.map((field) => field && field.element)];
  const form = h(
    'form',
    {},
    h('h2', {}, title),
    h('div', { class: 'fields' }, content),
    outcome,
    h('footer', {}, cancel, primary),
  );
  /** @type {AbortController | null} Stops `submit`, while that runs. */
  let running = null;
  let isDone = false;
  /** @type {Promise<unknown>} */
  let work = Promise.resolve();

  function guard() {
    primary.ariaDisabled = 'true';
    setTimeout(() => (primary.ariaDisabled = null), GUARD_TIME);
  }

  /**
   * @param {'good' | 'warning' | 'critical'} tone
   * @param {string} words
   */
  const tell = (tone, words) => (dialog.open ? patch(outcome, notice(tone, words)) : toast(words, tone));

  /** @param {Checked} checked */
  async function carryOut(checked) {
    running = new AbortController();
    [cancel.textContent, cancel.disabled] = stoppable ? ['Stop', false] : [label, true];
    const slow = setTimeout(
      () => stoppable || patch(outcome, notice('info', 'The broker has the request, and it cannot be called back.')),
      GUARD_TIME,
    );
    try {
      return await submit(checked, AbortSignal.any([running.signal, closing.signal]));
    } finally {
      clearTimeout(slow);
      [running, cancel.textContent, cancel.disabled] = [null, label, false];
      patch(outcome);
    }
  }

  async function run() {
    patch(outcome);
    let checked;
    try {
      checked = /** @type {Checked} */ (await check?.(closing.signal));
    } catch (error) {
      return dialog.open && tell('critical', reasonOf(error));
    }
    if (!dialog.open) return;
    try {
      const said = await carryOut(checked);
      if (said === false) return;
      isDone = true;
      if (!repeat) dialog.close();
      if (typeof said === 'string') tell('good', said);
      else if (typeof said === 'object') tell(said.tone, said.text);
      refreshAll();
    } catch (error) {
      tell('critical', reasonOf(error));
    }
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    if (form.ariaBusy || primary.ariaDisabled) return;
    form.ariaBusy = 'true';
    work = run().finally(() => {
      form.ariaBusy = null;
      if (repeat || question) guard();
    });
  };
  cancel.autofocus = Boolean(question);
  const dialog = openDialog(title, question ? 'question' : 'form', form);
  dialog.oncancel = (event) => {
    if (running) event.preventDefault();
    running?.abort();
  };
  if (load) {
    primary.ariaDisabled = 'true';
    load(closing.signal).then(guard, (error) => dialog.open && tell('critical', reasonOf(error)));
  } else if (question) {
    guard();
  }
  return new Promise((resolve) =>
    dialog.addEventListener('close', () => {
      closing.abort();
      work.then(() => resolve(isDone));
    }),
  );
}

/**
 * Asks before something that cannot be undone.
 * @template [Checked=void]
 * @param {Form<Checked>} form
 */
export const confirmDestruction = (form) => openForm({ ...form, question: true, danger: true });

/** @param {string} name */
export const quoted = (name) => h('strong', { class: 'quoted' }, format.name(name));
