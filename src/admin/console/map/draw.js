// Draws a graph as SVG.

/** @import {Graph} from './graph.js' */
/** @import {PlacedBox, PlacedEdge} from './layout.js' */
import { h, svg } from '../core/dom.js';
import * as format from '../core/format.js';
import { icon } from '../parts/icons.js';
import { BOX, LABEL, layOut } from './layout.js';

/** About how many characters two lines of a box hold. */
const NAME_LENGTH = 32;

/**
 * @param {Graph} graph
 * @param {number} room
 * @param {string | null} chosen The box under the pointer or the focus. All but it and its neighbours fade.
 */
export function drawMap(graph, room, chosen) {
  const { boxes, edges, headings, width, height } = layOut(graph, room);
  const focus = boxes.some(({ id }) => id === chosen);
  /** @param {PlacedEdge} edge */
  const isNear = ({ from, to }) => !focus || from === chosen || to === chosen;
  const near = new Set([chosen, ...edges.filter(isNear).flatMap(({ from, to }) => [from, to])]);
  const titles = ['Exchanges', 'Queues', 'Consumers'].map((title, index) =>
    svg('text', { x: headings[index], y: 28 }, title),
  );
  return svg(
    'svg',
    { width: Math.floor(width), height, role: 'group', 'aria-label': 'Map' },
    svg('g', { class: 'headings' }, titles),
    svg(
      'g',
      {},
      edges.map((edge) => line(edge, isNear(edge))),
    ),
    svg(
      'g',
      {},
      edges.map((edge) => label(edge, isNear(edge))),
    ),
    svg(
      'g',
      {},
      boxes.map((each) => box(each, !focus || near.has(each.id), boxes)),
    ),
  );
}

/**
 * @param {PlacedEdge} edge
 * @param {string} part
 * @param {boolean} near
 */
function edgeAttributes({ from, to, rate }, part, near) {
  return {
    'data-key': JSON.stringify([from, to]),
    class: `${part} ${rate === null ? 'dead' : rate > 0 ? 'busy' : 'idle'} ${near ? '' : 'far'}`,
  };
}

/**
 * @param {PlacedEdge} edge
 * @param {boolean} near
 */
function line(edge, near) {
  const thickness = Math.min(1.25 + Math.log10(1 + (edge.rate ?? 0)) * 0.9, 6).toFixed(1);
  return svg('path', { ...edgeAttributes(edge, 'edge', near), d: edge.path, 'stroke-width': thickness });
}

/**
 * @param {PlacedEdge} edge
 * @param {boolean} near
 */
function label(edge, near) {
  const { width, height } = LABEL;
  const { rate } = edge;
  const text = rate === null ? 'dead' : rate < 1000 ? format.rate(rate) : `${format.compact(rate)}/s`;
  return svg(
    'g',
    { ...edgeAttributes(edge, 'rate', near), transform: `translate(${edge.label.x} ${edge.label.y})` },
    svg('title', {}, edge.about),
    svg('rect', { x: -width / 2, y: -height / 2, width, height, rx: height / 2 }),
    svg('text', { y: 3.5 }, text),
  );
}

/**
 * A long name keeps its start, and the part in which it differs from the one that is most like it.
 * @param {string} name
 * @param {PlacedBox[]} boxes
 */
function shortened(name, boxes) {
  if (name.length <= NAME_LENGTH) return format.name(name);
  let shared = 0;
  for (const { name: other } of boxes)
    while (other !== name && shared < name.length && other.startsWith(name.slice(0, shared + 1))) shared++;
  const [head, rest] = [12, NAME_LENGTH - 14];
  const start = shared < head ? name.length - rest : Math.max(head, Math.min(shared - rest / 2, name.length - rest));
  const [before, after] = [start > head ? '…' : '', start + rest < name.length ? '…' : ''];
  return format.name(name.slice(0, head) + before + name.slice(start, start + rest) + after);
}

/**
 * @param {PlacedBox} box
 * @param {boolean} near
 * @param {PlacedBox[]} all
 */
function box({ id, kind, name, note, link, trouble, x, y }, near, all) {
  const classes = ['box', kind, trouble, !near && 'far'].filter(Boolean).join(' ');
  return svg(
    'foreignObject',
    { 'data-key': id, x, y: y - BOX.height / 2, ...BOX },
    h(
      'a',
      { class: classes, href: link, title: name },
      icon(kind),
      h('strong', {}, shortened(name, all)),
      h('small', {}, note),
    ),
  );
}
