// Controls that each keep one parameter of the address.

/** @import {Content} from '../core/dom.js' */
/** @import {View} from '../core/view.js' */
import { parameter, setParameters } from '../core/address.js';
import { get } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { icon } from './icons.js';

const TYPING_PAUSE = 200;
const VHOSTS_INTERVAL = 15_000;

/** @param {Content[]} controls */
export function toolbar(...controls) {
  return h('div', { class: 'toolbar', role: 'search' }, ...controls);
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} changed
 */
export function searchBox(name, label, changed) {
  let timer = 0;
  const attributes = { 'aria-label': label, placeholder: label, spellcheck: 'false', autocomplete: 'off' };
  const input = h('input', { type: 'search', value: parameter(name), ...attributes });
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!input.isConnected) return;
      setParameters({ [name]: input.value.trim() });
      changed();
    }, TYPING_PAUSE);
  };
  return h('label', { class: 'search' }, icon('search'), input);
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} changed
 */
export function toggle(name, label, changed) {
  const control = h('button', { type: 'button', 'aria-pressed': String(parameter(name) === 'true') }, label);
  control.onclick = () => {
    control.ariaPressed = String(control.ariaPressed !== 'true');
    setParameters({ [name]: control.ariaPressed === 'true' ? 'true' : '' });
    changed();
  };
  return control;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {() => void} changed
 */
export function choice(name, label, options, changed) {
  const select = h('select', { 'aria-label': label });
  offer(select, name, options);
  select.onchange = () => {
    setParameters({ [name]: select.value });
    changed();
  };
  return select;
}

/**
 * @param {HTMLSelectElement} select
 * @param {string} name
 * @param {[value: string, text: string][]} options
 */
function offer(select, name, options) {
  const current = parameter(name);
  // A link may name something that is not on offer. It is shown, since it is what filters the page.
  const all = options.some(([value]) => value === current) || !current ? options : [...options, [current, current]];
  select.replaceChildren(...all.map(([value, text]) => h('option', { value, selected: value === current }, text)));
}

/**
 * @param {AbortSignal} [signal]
 * @returns {Promise<string[]>}
 */
export async function vhostNames(signal) {
  /** @type {{name: string}[]} */
  const vhosts = await get('vhosts?columns=name&sort=name', signal);
  return vhosts.map(({ name }) => name);
}

/**
 * @param {View} view
 * @param {() => void} changed
 * @param {string} [all] The label for all vhosts at once. Without it, the first is chosen if the address names none.
 */
export function vhostFilter(view, changed, all) {
  const select = choice('vhost', 'Vhost', all ? [['', all]] : [], changed);
  let offered = '';
  view.poll(vhostNames, VHOSTS_INTERVAL).each((names) => {
    if (JSON.stringify(names) === offered || document.activeElement === select) return;
    offered = JSON.stringify(names);
    if (!all && !parameter('vhost')) {
      setParameters({ vhost: names[0] ?? '' });
      changed();
    }
    /** @type {[string, string][]} */
    const options = names.map((name) => [name, `Vhost ${format.name(name)}`]);
    offer(select, 'vhost', all ? [['', all], ...options] : options);
  });
  return select;
}
