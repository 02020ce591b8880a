// A plot of a few series over time, with a legend that follows the pointer.

/** @import {Feed, View} from '../core/view.js' */
/** @import {Sample} from './history.js' */
/** @import {Scales, Unit} from './scales.js' */
import { segments } from '../core/address.js';
import { h, onWidth, patch, svg } from '../core/dom.js';
import * as format from '../core/format.js';
import { INTERVAL } from '../core/view.js';
import { record, samplesOf } from './history.js';
import { panel } from './panel.js';
import { axes, HEIGHT, MARGIN, scalesFor } from './scales.js';

/**
 * @template T
 * @typedef {object} Chart
 * @property {string} title
 * @property {Unit} unit
 * @property {{label: string, colour: string, read: (value: T) => number | undefined}[]} series
 */

/** @typedef {{time: number, tone: string, text: string}} Mark */

/**
 * @typedef {object} Shown
 * @property {Sample[]} samples Oldest first.
 * @property {number} end
 * @property {number} span
 * @property {number} gap No line joins samples that are further apart.
 * @property {Sample['values']} latest For the legend.
 * @property {Mark[]} [marks]
 */

const SHORTEST_SPAN = 12_000;
/** In pixels: how close the pointer has to be to a mark. */
const MARK_REACH = 6;

/**
 * A panel that plots what the browser has seen of a feed. Coming back to the same page brings its earlier samples back.
 * @template T
 * @param {View} view
 * @param {Feed<T>} feed
 * @param {Chart<T>} chart
 */
export function plot(view, feed, chart) {
  const subject = JSON.stringify([segments(), chart.title]);
  const { element, show } = plotPanel(view, chart);
  feed.each((value) => {
    const latest = chart.series.map(({ read }) => read(value));
    record(subject, latest);
    const samples = samplesOf(subject);
    const end = samples[samples.length - 1].time;
    show({ samples, latest, end, span: Math.max(end - samples[0].time, SHORTEST_SPAN), gap: 5 * INTERVAL });
  });
  return element;
}

/**
 * @param {View} view
 * @param {Chart<never>} chart
 */
export function plotPanel(view, { title, unit, series }) {
  const [canvas, legend] = [h('div', { class: 'plot' }), h('div', { class: 'legend' })];
  let width = 0;
  /** @type {number | null} */
  let pointer = null;
  /** @type {Shown | undefined} */
  let shown;

  function draw() {
    if (!shown || !width) return;
    const { samples, gap, latest, marks = [] } = shown;
    const scales = scalesFor(shown, width, unit);
    const distance = (/** @type {{time: number}} */ { time }) => Math.abs(scales.x(time) - (pointer ?? Infinity));
    const pointed =
      pointer !== null && samples.length ? samples.reduce((a, b) => (distance(a) < distance(b) ? a : b)) : null;
    const lines = series.map(({ colour }, index) => line(samples, index, gap, scales, pointed, colour));
    const known = samples.filter(({ values }) => values.some((value) => value !== undefined)).length;
    const remark = known === 0 ? 'Nothing is known of this time.' : known === 1 && 'Gathering samples…';
    const near = marks.filter((each) => distance(each) <= MARK_REACH);
    patch(
      canvas,
      svg(
        'svg',
        { width, height: HEIGHT, role: 'img', 'aria-label': `${title} over time` },
        known > 0 && axes(scales, width, unit),
        svg(
          'g',
          {},
          marks.map((each) => mark(each, scales)),
        ),
        lines.reverse(),
        pointed && cursor(pointed, scales, shown.span),
        remark && svg('text', { x: '50%', y: '42%', 'text-anchor': 'middle' }, remark),
      ),
      near.length > 0 && h('p', { class: 'caption' }, caption(near)),
    );
    const keys = series.map(({ label, colour }, index) => {
      const value = (pointed?.values ?? latest)[index];
      return h(
        'span',
        { class: `key ${colour}` },
        label,
        h('strong', {}, value === undefined ? 'unknown' : format[unit](value)),
      );
    });
    patch(legend, keys);
  }

  /** @param {number | null} x */
  function point(x) {
    pointer = x;
    draw();
  }

  canvas.onpointermove = canvas.onpointerdown = (event) => point(event.clientX - canvas.getBoundingClientRect().left);
  canvas.onpointerleave = ({ pointerType }) => pointerType === 'touch' || point(null);
  onWidth(canvas, view.signal, (now) => {
    width = now;
    draw();
  });
  /** @param {Shown} now */
  function show(now) {
    shown = now;
    draw();
  }
  return { element: panel(title, [canvas, legend]), show };
}

/** @param {Mark[]} marks */
function caption(marks) {
  const lines = marks.slice(-3).map(({ time, text }) => `${format.clock(time)} ${text}`);
  return [...(marks.length > 3 ? [`${format.count(marks.length - 3)} more, and then:`] : []), ...lines].join('\n');
}

/**
 * @param {Mark} mark
 * @param {Scales} scales
 */
function mark({ time, tone, text }, { x, y }) {
  const shape = svg('path', { d: `M${x(time) - 4},2h8l-4,7zm4,7V${y(0)}` });
  return svg('g', { class: `mark ${tone}`, 'aria-label': text }, shape);
}

/**
 * @param {Sample[]} samples
 * @param {number} index
 * @param {number} gap
 * @param {Scales} scales
 * @param {Sample | null} pointed
 * @param {string} colour
 */
function line(samples, index, gap, { x, y }, pointed, colour) {
  /** @type {number[][][]} */
  const runs = [];
  samples.forEach(({ time, values }, at) => {
    const [value, before] = [values[index], samples[at - 1]];
    if (value === undefined) return;
    if (before?.values[index] === undefined || time - before.time > gap) runs.push([]);
    runs[runs.length - 1].push([x(time), y(value)]);
  });
  const strokes = runs.map((run) => `M${(run.length > 1 ? run : [run[0], run[0]]).join('L')}`);
  const areas = runs.map((run, at) => `${strokes[at]}V${y(0)}H${run[0][0]}Z`);
  const dot = pointed ?? samples.at(-1);
  const value = dot?.values[index];
  // Series that stay at zero would hide each other and the axis. The legend still has them.
  const silent = index > 0 && samples.every(({ values }) => !values[index]);
  return svg(
    'g',
    { class: `series ${colour}`, visibility: silent && 'hidden' },
    svg('path', { class: 'area', d: areas.join('') }),
    svg('path', { class: 'stroke', d: strokes.join('') }),
    dot && value !== undefined && svg('circle', { cx: x(dot.time), cy: y(value), r: 3 }),
  );
}

/**
 * @param {Sample} sample
 * @param {Scales} scales
 * @param {number} span
 */
function cursor({ time }, { x, y }, span) {
  const flip = x(time) > MARGIN.left + 100;
  const place = { x: x(time) + (flip ? -6 : 6), y: MARGIN.top + 12, 'text-anchor': flip ? 'end' : 'start' };
  const rule = svg('line', { x1: x(time), x2: x(time), y1: MARGIN.top, y2: y(0) });
  return svg(
    'g',
    { class: 'cursor' },
    rule,
    svg('text', place, span > 3_600_000 && `${format.day(time)}, `, format.clock(time)),
  );
}
