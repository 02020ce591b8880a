// Buttons, and the toasts that tell how an action went.

/** @import {IconName} from './icons.js' */
import { reasonOf } from '../core/api.js';
import { h } from '../core/dom.js';
import { icon } from './icons.js';

const TOAST_TIME = { good: 4000, warning: 15000, critical: 10000 };

/**
 * @param {string} text
 * @param {keyof typeof TOAST_TIME} [tone]
 */
export function toast(text, tone = 'good') {
  const element = h('p', { class: `toast ${tone}` }, icon(tone), h('span', {}, text));
  document.querySelector('.toasts')?.append(element);
  setTimeout(() => element.remove(), TOAST_TIME[tone]);
}

/**
 * Runs an action, and shows its failure.
 * @param {() => unknown} action
 */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(reasonOf(error), 'critical');
  }
}

/** @type {WeakSet<EventTarget>} The buttons whose actions have yet to end. */
const busy = new WeakSet();

/**
 * A handler that a double click, or another click while it works, does not run again.
 * @param {() => unknown} action
 */
const once =
  (action) =>
  async (/** @type {MouseEvent} */ { currentTarget: control, detail }) => {
    if (!control || detail > 1 || busy.has(control)) return;
    busy.add(control);
    await attempt(action);
    busy.delete(control);
  };

/**
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [look] Any of `primary`, `danger` and `quiet`.
 */
export function button(label, action, look) {
  return h('button', { type: 'button', class: look, onclick: once(action) }, label);
}

/**
 * @param {string} label
 * @param {() => unknown} action
 */
export function addButton(label, action) {
  return h('button', { type: 'button', class: 'primary', onclick: once(action) }, icon('plus'), label);
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => unknown} action
 * @param {boolean} [disabled] It keeps the focus, which the attribute `disabled` would take away.
 */
export function iconButton(name, label, action, disabled = false) {
  const onclick = () => disabled || attempt(action);
  const state = { 'aria-label': label, 'aria-disabled': disabled && 'true' };
  return h('button', { type: 'button', class: 'quiet square', title: label, onclick, ...state }, icon(name));
}

/**
 * @param {string} label
 * @param {string} href
 */
export function linkButton(label, href) {
  return h('a', { class: 'button', href }, label);
}
