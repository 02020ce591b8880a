// The frame around every page: the sidebar, and the place where pages appear.

/** @import {Caller} from '../core/types.js' */
/** @import {Section} from './sections.js' */
import { href } from '../core/address.js';
import { h, patch } from '../core/dom.js';
import { checkSession, logOut } from '../core/session.js';
import { switchTheme } from '../core/theme.js';
import { isPaused, isStale, togglePause, updates, View } from '../core/view.js';
import { button, iconButton } from '../parts/controls.js';
import { forgetHistory } from '../parts/history.js';
import { icon } from '../parts/icons.js';
import { listenForKeys, showKeys } from './keys.js';
import { openPalette } from './palette.js';
import { route } from './router.js';
import { GROUPS, isOpen } from './sections.js';

const SESSION_INTERVAL = 5000;

/**
 * @param {Caller} user
 * @param {AbortSignal} signal Aborts when the session ends.
 */
export function shell(user, signal) {
  const main = h('main', { tabindex: -1 });
  const links = h('nav', { 'aria-label': 'Pages' });
  const pause = pauseButton(signal);
  // Also tells whether the broker answers, on a page that loads nothing.
  new View(signal).poll(checkSession, SESSION_INTERVAL);
  /** @type {HTMLElement} */
  const sidebar = h(
    'aside',
    { class: 'sidebar' },
    h(
      'div',
      { class: 'brand' },
      h('a', { href: href() }, h('img', { src: 'console/logo.svg', alt: '', width: 24, height: 24 }), 'leveret'),
      pause,
      h(
        'span',
        { class: 'menu' },
        iconButton('menu', 'Menu', () => sidebar.classList.toggle('open')),
      ),
    ),
    h(
      'button',
      { type: 'button', class: 'jump', onclick: openPalette },
      icon('search'),
      'Go to…',
      h('kbd', {}, 'Ctrl K'),
    ),
    links,
    h(
      'footer',
      {},
      h('span', { class: 'name', title: `${user.name} (${user.tags.join(', ')})` }, user.name),
      iconButton('keyboard', 'Keyboard shortcuts', showKeys),
      iconButton('theme', 'Switch theme', switchTheme),
      iconButton('leave', 'Log out', logOut),
    ),
  );

  let visit = new AbortController();
  function navigate() {
    visit.abort();
    visit = new AbortController();
    const { section, content } = route(visit.signal);
    main.replaceChildren(...content);
    patch(links, navigation(section));
    sidebar.classList.remove('open');
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }

  addEventListener('hashchange', navigate, { signal });
  signal.addEventListener('abort', () => {
    visit.abort();
    forgetHistory();
  });
  listenForKeys(signal, () => pause.click());
  navigate();
  const skip = button('Skip to the page', () => main.focus(), 'skip');
  return h('div', { class: 'shell' }, skip, sidebar, main, h('div', { class: 'toasts', role: 'status' }));
}

/** @param {Section} [current] */
function navigation(current) {
  return Object.entries(GROUPS).map(([group, sections]) => [
    h('p', {}, group),
    ...sections
      .filter(isOpen)
      .map((section) =>
        h(
          'a',
          { href: href(section.path), 'aria-current': section === current && 'page' },
          icon(section.icon),
          section.title,
        ),
      ),
  ]);
}

/** @param {AbortSignal} signal */
function pauseButton(signal) {
  const control = h('button', { type: 'button', title: 'Pause or resume updates', onclick: togglePause });
  function draw() {
    const [text, tone] = isPaused() ? ['Paused', 'warning'] : isStale() ? ['Stale', 'critical'] : ['Live', 'good'];
    control.className = `quiet small state ${tone}`;
    patch(control, text);
  }
  updates.addEventListener('change', draw, { signal });
  draw();
  return control;
}
