// Going through those of a queue's messages that match a filter, which takes a deep queue several requests.

/** @import {Message, Named, Table} from '../core/types.js' */
/** @import {Field} from '../parts/fields.js' */
import { call, path, reasonOf } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, plural } from '../core/format.js';
import { checkField, numberField, textField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';

/**
 * @typedef {{
 *   seen: number, total: number, matched: number, cursor: string | null, messages: Message[], deleted: number,
 *   moved: Record<string, number>, left: Record<string, number>, selection: string,
 * }} Report It has a `cursor` only if it was stopped. A dry run's `selection` is a cursor over just what it has seen.
 */

/**
 * @typedef {{
 *   limit?: number | null, contains?: string, headers?: Table, cursor?: string, since?: string, until?: string | null,
 *   purged?: boolean,
 * }} Filter
 */

export const MOST_MESSAGES = 100;
export const SHOWN_BYTES = 50_000;

/**
 * @param {Filter} start
 * @param {Field<number | null>} [limit]
 */
export function filterFields(start, limit = numberField('At most', { min: 1, placeholder: 'All', half: true })) {
  const contains = textField('Body contains', { half: true, value: start.contains });
  const headers = tableField('With these headers', 'header', { value: start.headers });
  const value = () => ({ limit: limit.value(), contains: contains.value(), headers: headers.value() });
  return { fields: [limit, contains, headers], value };
}

/**
 * When the messages have left, for those that are kept for a rewind.
 * @param {Filter} start
 */
export function periodFields(start) {
  const hint = 'Such as 10m ago, or 2026-03-01T03:00:00Z.';
  const since = textField('Left since', { required: true, half: true, value: start.since ?? '10m', hint });
  const until = textField('Left until', { half: true, value: start.until, placeholder: 'Now' });
  const purged = checkField('Only those that were purged or deleted', start.purged);
  const time = (/** @type {Field<string>} */ field) => field.value().trim().replace(/ ago$/, '');
  const value = () => ({ since: time(since), until: time(until) || null, purged: purged.value() });
  return { fields: [since, until, purged], value };
}

/**
 * Its element shows how far it has come.
 * @param {Named} queue
 * @param {string} route
 */
export function sifter({ vhost, name }, route) {
  const element = h('small', { class: 'progress' });
  /**
   * Repeats a request until the broker has finished.
   * @param {Filter & Table} body
   * @param {{signal?: AbortSignal, stop?: AbortSignal}} [ends] `stop` lets the request that is under way end first, so
   *   that the report has all that was done.
   */
  async function run(body, { signal, stop } = {}) {
    /** @type {Message[]} */
    const messages = [];
    let [cursor, done] = [body.cursor, 0];
    try {
      for (;;) {
        /** @type {Report} */
        const report = await call('POST', path`queues/${vhost}/${name}/${route}`, {
          body: { ...body, cursor },
          signal,
        });
        messages.push(...(report.messages ?? []));
        if (!report.cursor || stop?.aborted) return { ...report, messages };
        cursor = report.cursor;
        done = Object.values(report.moved ?? {}).reduce((sum, number) => sum + number, report.deleted ?? 0);
        element.textContent = `Looked at ${count(report.seen)} of ${plural(report.total, 'message')}.`;
      }
    } catch (cause) {
      if (!done || body.dry_run) throw cause;
      throw new Error(`${reasonOf(cause)} At least ${plural(done, 'message')} had been dealt with before that.`, {
        cause,
      });
    } finally {
      element.textContent = '';
    }
  }
  return { element, run };
}
