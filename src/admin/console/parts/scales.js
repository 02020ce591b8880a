// Where a plot's times and values lie, and its axes.

/** @import {Sample} from './history.js' */
import { svg } from '../core/dom.js';
import * as format from '../core/format.js';

/** @typedef {'count' | 'rate' | 'bytes' | 'span'} Unit */
/** @typedef {ReturnType<typeof scalesFor>} Scales */

export const HEIGHT = 184;
export const MARGIN = { top: 14, right: 16, bottom: 24, left: 58 };
const DAY = 86_400_000;
const TIME_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400, 172_800, 604_800,
].map((seconds) => seconds * 1000);

/**
 * @param {{samples: Sample[], end: number, span: number}} shown
 * @param {number} width
 * @param {Unit} unit
 */
export function scalesFor({ samples, end, span }, width, unit) {
  const highest = Math.max(...samples.flatMap(({ values }) => values.map((value) => value ?? 0)), 4);
  // Sizes get steps that are round in KiB, MiB and so on.
  const base = unit === 'bytes' ? 1024 ** Math.floor(Math.log2(highest / 4) / 10) : 1;
  const step =
    (unit === 'span' && TIME_STEPS.find((each) => each >= highest / 4)) || roundUp(highest / 4 / base) * base;
  const top = Math.ceil(highest / step) * step;
  const inner = width - MARGIN.left - MARGIN.right;
  const timeStep = TIME_STEPS.find((each) => (each / span) * inner >= (each < 60_000 ? 84 : 52)) ?? span;
  // So that hours and days begin by the local clock.
  const offset = new Date(end).getTimezoneOffset() * 60_000;
  return {
    x: (/** @type {number} */ time) => MARGIN.left + inner * Math.min(1 - (end - time) / span, 1),
    y: (/** @type {number} */ value) => MARGIN.top + (HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - value / top),
    values: multiples(step, 0, top),
    times: multiples(timeStep, end - span - offset, end - offset).map((time) => time + offset),
    writeTime: (/** @type {number} */ time) =>
      timeStep >= DAY || span > DAY ? format.day(time) : format.clock(time).slice(0, timeStep < 60_000 ? 8 : 5),
  };
}

/**
 * To 1, 2 or 5 times a power of ten.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}

/**
 * @param {number} step
 * @param {number} from
 * @param {number} to
 */
function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * @param {Scales} scales
 * @param {number} width
 * @param {Unit} unit
 */
export function axes({ x, y, values, times, writeTime }, width, unit) {
  const write = unit === 'bytes' || unit === 'span' ? format[unit] : format.compact;
  const levels = values.flatMap((value) => {
    const level = Math.round(y(value)) + 0.5;
    return [
      svg('line', { x1: MARGIN.left, x2: width - MARGIN.right, y1: level, y2: level }),
      svg('text', { x: MARGIN.left - 8, y: level + 3.5, 'text-anchor': 'end' }, write(value), unit === 'rate' && '/s'),
    ];
  });
  const moments = times
    .filter((time) => x(time) < width - 28)
    .map((time) => svg('text', { x: x(time), y: HEIGHT - 6, 'text-anchor': 'middle' }, writeTime(time)));
  return svg('g', { class: 'axes' }, levels, moments);
}
