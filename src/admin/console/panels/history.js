// Plots of the history that the broker keeps, with a choice of period and the events of that time.

/** @import {Depths, EventPage, Metered, Sampled} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {RateChart} from '../parts/charts.js' */
/** @import {Sample} from '../parts/history.js' */
/** @import {Chart} from '../parts/plot.js' */
import { parameter } from '../core/address.js';
import { get, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { sum } from '../parts/charts.js';
import { choice } from '../parts/filters.js';
import { plotPanel } from '../parts/plot.js';
import { outOfReach } from '../parts/scope.js';
import { faint } from '../parts/values.js';
import { summaryOf, toneOf } from './events.js';

/** @typedef {Partial<Depths> & {oldest_message_age?: number | null}} Levels */
/** @typedef {Metered & Levels & {queue_totals?: Levels}} Subject */

/** By their names in the address, with the seconds that they last and those between two samples. */
const PERIODS = new Map([
  ['', { label: 'Last 10 minutes', age: 600, step: 5 }],
  ['hour', { label: 'Last hour', age: 3600, step: 60 }],
  ['day', { label: 'Last day', age: 86_400, step: 600 }],
  ['week', { label: 'Last week', age: 604_800, step: 3600 }],
]);
const MOST_MARKS = 100;
/** The kinds of event that can explain a bend in a plot. */
const MARKED =
  'queue.purged,queue.messages,queue.redriven,queue.rewound,queue.rewind,queue.altered,queue.deleted,' +
  'policy,operator,vhost.deleted,backup,alarm,node,leader';

/** @param {Subject} subject */
const levelsOf = (subject) => subject.queue_totals ?? subject;

/**
 * @param {string} label
 * @param {string} colour
 * @param {'messages_ready' | 'messages_unacknowledged' | 'oldest_message_age'} field
 */
function levelSeries(label, colour, field) {
  /** @param {Subject} subject */
  function read(subject) {
    const value = levelsOf(subject)[field];
    // An empty queue has no oldest message.
    return value === null ? 0 : value;
  }
  return { label, colour, field, read };
}

const LEVELS = /** @type {const} */ ([
  {
    title: 'Queued messages',
    unit: 'count',
    series: [
      levelSeries('Ready', 'indigo', 'messages_ready'),
      levelSeries('Unacked', 'amber', 'messages_unacknowledged'),
    ],
  },
  { title: 'Age of the oldest message', unit: 'span', series: [levelSeries('Age', 'sky', 'oldest_message_age')] },
]).map((chart) => ({ ...chart, series: [...chart.series] }));

/**
 * The values of a figure, by their times.
 * @param {object | undefined} owner
 * @param {string} field
 */
function recorded(owner, field) {
  /** @type {Sampled | undefined} */
  const details = Reflect.get(owner ?? {}, `${field}_details`);
  return new Map(details?.samples?.map(({ timestamp, sample }) => [timestamp, sample]));
}

/**
 * The samples of each chart. A time without a depth is one that the broker knows nothing of, and so has no rate either.
 * @param {Subject} subject
 * @param {RateChart} rates
 * @param {number} step In milliseconds.
 * @returns {Sample[][]}
 */
function samplesIn(subject, rates, step) {
  const times = [...recorded(levelsOf(subject), 'messages_ready').keys()].reverse();
  /** @param {string} counter */
  function rateOf(counter) {
    const totals = recorded(subject.message_stats, counter);
    return (/** @type {number} */ time) => {
      const [before, now] = [totals.get(time - step), totals.get(time)];
      return before === undefined || now === undefined ? undefined : ((now - before) * 1000) / step;
    };
  }
  const ofRates = rates.series.map(({ counters }) => counters.map(rateOf));
  const ofLevels = LEVELS.map(({ series }) => series.map(({ field }) => recorded(levelsOf(subject), field)));
  return [
    times.map((time) => ({ time, values: ofRates.map((parts) => sum(parts.map((rate) => rate(time)))) })),
    ...ofLevels.map((all) => times.map((time) => ({ time, values: all.map((values) => values.get(time)) }))),
  ];
}

/**
 * @template {Subject} T
 * @param {View} view
 * @param {Feed<T>} live Has the figures of now, for the legends.
 * @param {object} source
 * @param {(query: Record<string, number>, signal: AbortSignal) => Promise<Subject>} source.load
 * @param {RateChart} source.rates
 * @param {{vhost?: string, name?: string}} source.events Narrows those that are marked.
 */
export function historyPlots(view, live, { load, rates, events }) {
  /** @type {Chart<Subject>[]} */
  const charts = [rates, ...LEVELS];
  const plots = charts.map((chart) => plotPanel(view, chart));
  const feed = view.poll(async (signal) => {
    const { age, step } = PERIODS.get(parameter('period')) ?? { age: 600, step: 5 };
    const query = { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step };
    const marked = withQuery('events', { ...events, kind: MARKED, since: `${age}s`, limit: MOST_MARKS });
    /** @type {[Subject, EventPage]} */
    const [subject, log] = await Promise.all([load(query, signal), get(marked, signal)]);
    // Rates have a sample for every time, and so tell the broker's clock.
    const [end = Date.now()] = recorded(subject.message_stats, 'publish').keys();
    return { all: samplesIn(subject, rates, step * 1000), log, end, span: age * 1000, gap: step * 1000 };
  }, 5000);

  function draw() {
    if (!feed.value) return;
    const [{ all, log, ...period }, now] = [feed.value, live.value];
    const marks = log.events.map((event) => ({
      time: Date.parse(event.time),
      tone: toneOf(event),
      text: summaryOf(event),
    }));
    plots.forEach(({ show }, at) => {
      const last = all[at].findLast(({ time }) => time === period.end);
      const latest = charts[at].series.map(({ read }, index) => (now && read(now)) ?? last?.values[index]);
      show({ ...period, samples: all[at], latest, marks });
    });
  }
  feed.each(draw);
  live.each(draw);

  const periods = [...PERIODS].map(([name, { label }]) => /** @type {[string, string]} */ ([name, label]));
  const remark = feed.show(({ log: { events, more, unreachable } }) => {
    const marks = more
      ? `Only the newest ${MOST_MARKS} events are marked.`
      : events.length
        ? 'Point at a mark for its event.'
        : '';
    return faint(`${marks} ${outOfReach(unreachable)}`);
  });
  return [
    h(
      'div',
      { class: 'toolbar period' },
      choice('period', 'Period', periods, () => feed.refresh()),
      remark,
    ),
    h(
      'div',
      { class: 'columns plots' },
      plots.map(({ element }) => element),
    ),
  ];
}
