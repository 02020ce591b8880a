// A restore or a migration while it runs, and then what it has brought to each queue.

/** @import {Content} from '../core/dom.js' */
/** @import {Review} from '../core/types.js' */
/** @import {Column} from '../parts/table.js' */
import { follow, reasonOf } from '../core/api.js';
import { h, patch } from '../core/dom.js';
import { count } from '../core/format.js';
import { button } from '../parts/controls.js';
import { notice, panel } from '../parts/panel.js';
import { firstRows } from '../parts/table.js';
import { figure, plain } from '../parts/values.js';
import { changesOf, tallyOf } from './review.js';

const MOST_ROWS = 500;

/** @typedef {{note?: string, failed?: boolean, done?: boolean}} Outcome */
/** @typedef {{vhost: string, name: string} & Outcome & Record<string, unknown>} Row */
/** @typedef {{definitions: Review, queues: Row[], access_left_out?: string[]}} Result */
/** @typedef {{done?: number, total?: number, result?: Result, error?: string}} Line */

/**
 * @typedef {object} Job
 * @property {string} title
 * @property {string} target
 * @property {object} body
 * @property {boolean} dryRun
 * @property {Record<string, string>} counts The fields of a row to show, by their titles.
 * @property {boolean} [stoppable] It ends when nobody waits for it.
 */

/** @param {Content[]} content */
const prose = (...content) => h('div', { class: 'prose' }, h('div', { class: 'outcome' }, ...content));

/**
 * Shows the job in `region` until it has ended. Returns its result, if it has one.
 * @param {HTMLElement} region
 * @param {Job} job
 * @param {AbortSignal} lifetime
 */
export async function runJob(region, job, lifetime) {
  const stop = new AbortController();
  const title = job.dryRun ? `${job.title}: dry run` : job.title;
  const show = (/** @type {Content} */ body, /** @type {Content} */ actions = null) =>
    patch(region, panel(title, body, actions));
  const reveal = () => region.querySelector('header')?.scrollIntoView({ block: 'center' });
  const progress = (/** @type {Line} */ { done = 0, total = 0 }) => {
    const text = total ? `${count(done)} of ${count(total)} messages` : 'Checking …';
    const bar = h('progress', { 'aria-label': text, ...(total && { value: done, max: total }) });
    show(prose(h('p', {}, text), bar), job.stoppable && button('Stop', () => stop.abort()));
  };
  progress({});
  reveal();
  try {
    /** @type {AsyncGenerator<Line[]>} */
    const batches = follow(job.target, AbortSignal.any([lifetime, stop.signal]), job.body);
    for await (const lines of batches) {
      const line = lines.at(-1) ?? {};
      if (line.error) throw new Error(line.error);
      if (line.result) {
        show(outcome(job, line.result));
        return line.result;
      }
      if (lines.length) progress(line);
    }
    throw new Error('The broker has gone before the end. Run it again.');
  } catch (error) {
    const stopped = notice('warning', 'Stopped. Another run carries on from here.');
    show(prose(stop.signal.aborted ? stopped : notice('critical', reasonOf(error))));
  } finally {
    reveal();
  }
}

/**
 * @param {Job} job
 * @param {Result} result
 */
function outcome({ dryRun, counts }, { definitions, queues, access_left_out: leftOut = [] }) {
  const access = `This node is in use, and keeps its access. Left out (${count(leftOut.length)}):`;
  const isLeft = (/** @type {Row} */ row) => row.failed || (!dryRun && row.done === false);
  const left = queues.filter(isLeft);
  const tally = tallyOf(definitions);
  const summary = dryRun ? `Nothing was changed. Definitions would be ${tally}.` : `Definitions: ${tally}.`;
  /** @type {Column<Row>[]} */
  const columns = [
    { title: 'Vhost', cell: (row) => plain(row.vhost) },
    { title: 'Queue', cell: (row) => plain(row.name) },
    ...Object.entries(counts).map(([title, field]) => ({
      title,
      numeric: true,
      cell: (/** @type {Row} */ row) => row[field] !== null && figure(Number(row[field])),
    })),
    {
      title: 'Note',
      cell: (row) => h('span', { class: 'remark' }, row.note),
      when: (rows) => rows.some((row) => row.note),
    },
  ];
  const layout = { columns, key: (/** @type {Row} */ row) => [row.vhost, row.name], none: 'There are no messages.' };
  return [
    prose(
      notice(left.length ? 'info' : 'good', summary),
      leftOut.length > 0 && notice('info', [access, ...leftOut.slice(0, MOST_ROWS)].join('\n')),
      changesOf(definitions),
      left.length > 0 && notice('critical', `Not every queue is done (${count(left.length)} left). Run it again.`),
    ),
    ...firstRows(layout, [...left, ...queues.filter((row) => !isLeft(row))], MOST_ROWS),
  ];
}
