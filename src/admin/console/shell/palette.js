// Goes to any page or object by a part of its name.

/** @import {Named} from '../core/types.js' */
/** @import {IconName} from '../parts/icons.js' */
import { go, href } from '../core/address.js';
import { get, reasonOf, withQuery } from '../core/api.js';
import { h, patch } from '../core/dom.js';
import { openDialog } from '../parts/dialog.js';
import { icon } from '../parts/icons.js';
import { empty } from '../parts/panel.js';
import { faint, plain } from '../parts/values.js';
import { isOpen, SECTIONS } from './sections.js';

/** @typedef {{title: string, note: string, icon: IconName, link: string}} Place */

const SEARCHED = ['queues', 'exchanges', 'vhosts', 'users'];

export function openPalette() {
  const input = h('input', {
    role: 'combobox',
    placeholder: 'Go to a page, queue, exchange, vhost or user…',
    spellcheck: 'false',
    'aria-label': 'Go to',
    'aria-controls': 'places',
    'aria-expanded': 'true',
  });
  const list = h('div', { id: 'places', role: 'listbox', 'aria-label': 'Places' });
  let places = pages('');
  let chosen = 0;
  let search = new AbortController();

  /** @param {Place} place */
  function visit({ link }) {
    dialog.close();
    go(link);
  }

  function draw(none = 'Nothing matches.') {
    const options = places.map((place, index) => {
      const state = { id: `place-${index}`, role: 'option', 'aria-selected': String(index === chosen) };
      return h(
        'div',
        { ...state, onclick: () => visit(place) },
        icon(place.icon),
        plain(place.title),
        faint(place.note),
      );
    });
    patch(list, options.length ? options : empty(none));
    input.setAttribute('aria-activedescendant', `place-${chosen}`);
    list.children[chosen]?.scrollIntoView({ block: 'nearest' });
  }

  input.oninput = async () => {
    search.abort();
    const { signal } = (search = new AbortController());
    [places, chosen] = [pages(input.value.trim()), 0];
    draw('Searching…');
    if (!input.value.trim()) return;
    try {
      const found = await objects(input.value.trim(), signal);
      if (signal.aborted) return;
      places = [...places, ...found];
      draw();
    } catch (error) {
      if (!signal.aborted) draw(reasonOf(error));
    }
  };
  input.onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!places.length || (!move && event.key !== 'Enter')) return;
    event.preventDefault();
    if (!move) return visit(places[chosen]);
    chosen = (chosen + move + places.length) % places.length;
    draw();
  };
  const dialog = openDialog('Go to', 'palette', input, list);
  dialog.onclick = ({ target }) => target === dialog && dialog.close();
  draw();
}

/**
 * @param {string} text
 * @returns {Place[]}
 */
function pages(text) {
  return SECTIONS.filter((section) => isOpen(section) && section.title.toLowerCase().includes(text.toLowerCase())).map(
    ({ title, icon, key, path }) => ({ title, icon, note: `g ${key}`, link: href(path) }),
  );
}

/**
 * @param {string} text
 * @param {AbortSignal} signal
 * @returns {Promise<Place[]>}
 */
async function objects(text, signal) {
  const sections = SECTIONS.filter((section) => isOpen(section) && SEARCHED.includes(section.path));
  const lists = sections.map(async ({ path, icon }) => {
    /** @type {{items: (Partial<Named> & {name: string})[]}} */
    const { items } = await get(withQuery(path, { page: 1, page_size: 6, columns: 'name,vhost', name: text }), signal);
    return items.map(({ name, vhost }) =>
      vhost === undefined
        ? { title: name, icon, note: icon, link: href(path, name) }
        : { title: name, icon, note: `${icon} in ${vhost}`, link: href(path, vhost, name) },
    );
  });
  return (await Promise.all(lists)).flat();
}
