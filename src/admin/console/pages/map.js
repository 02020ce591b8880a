// The live map of a vhost.

/** @import {Topology} from '../core/types.js' */
/** @import {View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
import { parameter } from '../core/address.js';
import { get, path, withQuery } from '../core/api.js';
import { h, onWidth, patch } from '../core/dom.js';
import { plural } from '../core/format.js';
import { drawMap } from '../map/draw.js';
import { graphOf } from '../map/graph.js';
import { choice, searchBox, toolbar, vhostFilter } from '../parts/filters.js';
import { empty } from '../parts/panel.js';
import { gapNotice, hiddenVhosts, pollScope } from '../parts/scope.js';

/** @param {AbortSignal} signal */
async function load(signal) {
  const vhost = parameter('vhost');
  if (!vhost) return null;
  /** @type {Topology} */
  const topology = await get(
    withQuery(path`map/${vhost}`, { name: parameter('q'), limit: parameter('limit') }),
    signal,
  );
  return { graph: graphOf(vhost, topology), omitted: topology.omitted };
}

/**
 * @param {View} view
 * @returns {Screen}
 */
export function mapPage(view) {
  const feed = view.poll(load);
  const canvas = h('div', { class: 'map' });
  /** @type {string | null} */
  let chosen = null;

  function draw() {
    const graph = feed.value?.graph;
    if (!graph) return;
    const none = parameter('q') ? 'Nothing matches.' : 'This vhost has no queues or exchanges of its own yet.';
    patch(canvas, graph.boxes.length ? drawMap(graph, canvas.clientWidth, chosen) : empty(none));
  }

  /** @param {EventTarget | null} target */
  function choose(target) {
    const id = (target instanceof Element && target.closest('foreignObject')?.getAttribute('data-key')) || null;
    if (id === chosen) return;
    chosen = id;
    draw();
  }

  for (const type of ['pointerover', 'focusin']) canvas.addEventListener(type, ({ target }) => choose(target));
  for (const type of ['pointerleave', 'focusout']) canvas.addEventListener(type, () => choose(null));
  onWidth(canvas, view.signal, draw);
  feed.each(draw);

  const refresh = () => feed.refresh();
  const limits = /** @type {[string, string][]} */ ([
    ['20', '20 busiest queues'],
    ['', '60 busiest queues'],
    ['200', '200 busiest queues'],
  ]);
  const filters = toolbar(
    searchBox('q', 'Search exchanges and queues', refresh),
    choice('limit', 'Most queues', limits, refresh),
    vhostFilter(view, refresh),
  );
  const footer = feed.show((value) => value && omissions(value.omitted));
  const gaps = pollScope(view).show((vhosts) => gapNotice(hiddenVhosts(vhosts)));
  return { title: 'Map', body: [filters, gaps, h('section', { class: 'panel' }, canvas, footer)] };
}

/** @param {Topology['omitted']} omitted */
function omissions({ exchanges, queues, consumers }) {
  const counts = Object.entries({ exchange: exchanges, queue: queues, consumer: consumers }).filter(
    ([, count]) => count,
  );
  const text = counts.map(([noun, count]) => plural(count, noun)).join(', ');
  return text && h('footer', { class: 'pager' }, `Not shown: ${text}. Search to bring them in.`);
}
