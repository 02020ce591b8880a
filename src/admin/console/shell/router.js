// Turns the address into a page.

/** @import {Screen} from '../parts/panel.js' */
/** @import {Section} from './sections.js' */
import { listAddress, segments } from '../core/address.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { View } from '../core/view.js';
import { empty } from '../parts/panel.js';
import { isOpen, SECTIONS } from './sections.js';

/**
 * @param {AbortSignal} signal Aborts when the user leaves the page.
 * @returns {{section?: Section, content: Element[]}}
 */
export function route(signal) {
  const [first, ...names] = segments() ?? [];
  const section = SECTIONS.find(({ path }) => path === first);
  const view = new View(signal);
  const { title, badges, actions, body } = screenOf(view, section, names);
  document.title = `${title} · leveret`;
  const header = h(
    'header',
    { class: 'page-header' },
    section && names.length > 0 && h('a', { class: 'crumb', href: listAddress(section.path) }, section.title),
    h('h1', { title }, format.name(title)),
    h('div', { class: 'badges' }, badges),
    h('div', { class: 'actions' }, actions),
  );
  return { section, content: [header, view.problems, h('div', { class: 'page-body' }, body)] };
}

/**
 * @param {View} view
 * @param {Section | undefined} section
 * @param {string[]} names
 * @returns {Screen}
 */
function screenOf(view, section, names) {
  const page = section?.pages[names.length];
  if (!section || !page) return { title: 'Not found', body: empty('The console has no page at this address.') };
  if (!isOpen(section)) return { title: section.title, body: empty(`This page needs the tag "${section.role}".`) };
  return page(view, ...names);
}
