// The charts that several pages share, so that a colour means the same on each.

/** @import {Metered} from '../core/types.js' */
/** @import {Chart} from './plot.js' */
import { rateOf } from './values.js';

/**
 * Unknown if any part is.
 * @param {(number | undefined)[]} parts
 */
export const sum = (parts) => parts.reduce((a, b) => (a === undefined || b === undefined ? undefined : a + b), 0);

/** @typedef {Omit<Chart<Metered>, 'series'> & {series: ReturnType<typeof rateSeries>[]}} RateChart */

/**
 * @param {string} label
 * @param {string} colour
 * @param {string[]} counters Their rates are summed.
 */
export function rateSeries(label, colour, ...counters) {
  const read = (/** @type {Metered} */ object) => sum(counters.map((counter) => rateOf(object, counter)));
  return { label, colour, read, counters };
}

/** @type {RateChart} */
export const QUEUE_RATES = {
  title: 'Message rates',
  unit: 'rate',
  series: [
    rateSeries('Published', 'indigo', 'publish'),
    rateSeries('Delivered', 'teal', 'deliver_get'),
    rateSeries('Acked', 'sky', 'ack'),
    rateSeries('Redelivered', 'amber', 'redeliver'),
  ],
};

/** @type {RateChart} */
export const RATES = {
  ...QUEUE_RATES,
  series: [...QUEUE_RATES.series, rateSeries('Unroutable', 'rose', 'drop_unroutable', 'return_unroutable')],
};
