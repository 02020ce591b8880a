// Line icons on a grid of 16.

import { svg } from '../core/dom.js';

const RING = 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2';

const PATHS = {
  overview: 'M2.5 2.5h4v6h-4zM9.5 2.5h4v3h-4zM2.5 11.5h4v2h-4zM9.5 8.5h4v5h-4z',
  map: 'M1.5 6.5h3v3h-3zM11.5 2h3v3h-3zM11.5 11h3v3h-3zM4.5 8c4 0 3-4.5 7-4.5M4.5 8c4 0 3 4.5 7 4.5',
  trace: 'M1.5 8h3l2-5 3 10 2-5h3',
  event: `${RING}M8 4.5V8l2.5 1.5`,
  refresh: 'M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12 1.5v2.7H9.3',
  queue: 'M1.5 4.5h13v7h-13zM7 4.5v7M9.5 4.5v7M12 4.5v7',
  exchange: 'M2 8h4l4-4.5h4M6 8l4 4.5h4M12 1.5l2 2-2 2M12 10.5l2 2-2 2',
  connection: 'M6 1.5v3M10 1.5v3M4 4.5h8v3a4 4 0 0 1-8 0zM8 11.5v3',
  channel: 'M2 5h11.5M11 2.5 13.5 5 11 7.5M14 11H2.5M5 8.5 2.5 11 5 13.5',
  consumer: 'M8 2v7M5 6.5l3 3 3-3M2.5 10v3.5h11V10',
  link: 'M1.5 5.5h4v5h-4zM10.5 5.5h4v5h-4zM5.5 8h5M8.5 6.5 10 8 8.5 9.5',
  node: 'M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h.5M4.5 11.25h.5',
  vhost: 'M8 1.5l5.5 3v7l-5.5 3-5.5-3v-7zM2.5 4.5 8 7.5l5.5-3M8 7.5v7',
  user: 'M8 2a2.75 2.75 0 1 0 0 5.5A2.75 2.75 0 0 0 8 2M2.5 14c.5-5.3 10.5-5.3 11 0',
  policy: 'M2 4.5h7M12 4.5h2M10.5 2.5v4M2 11.5h2M7 11.5h7M5.5 9.5v4',
  shield: 'M8 1.5l5.5 2V8c0 3-2.5 5.5-5.5 6.5C5 13.5 2.5 11 2.5 8V3.5z',
  file: 'M3.5 1.5h6l3 3v10h-9zM9.5 1.5v3h3M6 8.5h4M6 11h4',
  archive: 'M1.5 2.5h13v3h-13zM2.5 5.5v8h11v-8M6.5 8.5h3',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5 14 14',
  theme: `${RING}M8 2v12M8 5l2.5-2.4M8 8.5l4.5-4.4M8 12l5.8-5.6`,
  keyboard: 'M1.5 4h13v8.5h-13zM4.5 6.75h.1M7 6.75h.1M9.25 6.75h.1M11.5 6.75h.1M5 10h6',
  leave: 'M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3',
  menu: 'M2 4h12M2 8h12M2 12h12',
  close: 'M4 4l8 8M12 4l-8 8',
  plus: 'M8 3v10M3 8h10',
  previous: 'M10 3.5 5.5 8l4.5 4.5',
  next: 'M6 3.5 10.5 8 6 12.5',
  good: `${RING}M5.5 8.2l1.8 1.8 3.2-3.8`,
  info: `${RING}M8 7.5V11M8 5.2v.1`,
  warning: 'M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1',
  critical: 'M5.5 2h5L14 5.5v5L10.5 14h-5L2 10.5v-5zM8 5v3.5M8 10.8v.1',
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg('svg', { class: 'icon', viewBox: '0 0 16 16', 'aria-hidden': 'true' }, svg('path', { d: PATHS[name] }));
}
