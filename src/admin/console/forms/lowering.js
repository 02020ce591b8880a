// A change that may lower the limits of queues. The broker counts what it would drop, and the user is asked first.

/** @import {Content} from '../core/dom.js' */
/** @import {Outcome} from '../parts/dialog.js' */
/** @import {Loss} from '../parts/loss.js' */
import { call } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, plural, span } from '../core/format.js';
import { quoted } from '../parts/dialog.js';
import { bullets } from '../parts/loss.js';

/**
 * @typedef {{
 *   name: string, messages: number, dropped: number, expired: number, over_limit: number, dead_letters: number,
 *   dead_lettered: boolean, kept: number, deleted_in: number | null,
 * }} Row
 * @typedef {{dropped: number, complete: boolean, queues: Row[], unknown: string[]}} Report
 */

const MOST_ROWS = 100;

/**
 * @param {Row} row
 * @returns {Content}
 */
function describe({ name, messages, dropped, expired, over_limit, dead_letters, dead_lettered, deleted_in }) {
  const causes = Object.entries({
    'too old': expired,
    'over the limit': over_limit,
    'stuck dead letters': dead_letters,
  });
  const why = causes.flatMap(([cause, number]) => (number ? [`${count(number)} ${cause}`] : [])).join(', ');
  const onward = dead_lettered && expired + over_limit > 0 ? ', which go to its dead-letter exchange' : '';
  return [
    quoted(name),
    dropped > 0 && ` loses ${count(dropped)} of its ${plural(messages, 'message')} at once (${why})${onward}.`,
    deleted_in !== null &&
      `${dropped ? ' It' : ''} will be deleted with its ${plural(messages - dropped, 'message')} in ${span(deleted_in)}, unless it is used.`,
  ];
}

/**
 * @param {string} method
 * @param {string} target
 * @param {{body?: object, headers?: Record<string, string>}} options
 */
export function lowering(method, target, options) {
  return {
    /**
     * @param {AbortSignal} signal
     * @returns {Promise<Loss & {isHarmless: boolean}>}
     */
    async assess(signal) {
      /** @type {Report} */
      const { complete, queues, unknown } = await call(method, `${target}?dry_run=true`, { ...options, signal });
      const harmed = queues.filter((row) => row.dropped > 0 || row.deleted_in !== null);
      const forgetful = queues.filter((row) => row.kept > 0);
      const lines = [
        ...unknown.map((name) => [quoted(name), ' cannot be counted, since its node does not answer.']),
        ...harmed.slice(0, MOST_ROWS).map(describe),
        ...forgetful
          .slice(0, MOST_ROWS)
          .map(({ name, kept }) => [
            quoted(name),
            ` loses up to ${plural(kept, 'message')} that it keeps for a rewind.`,
          ]),
      ];
      const isHarmless = complete && !lines.length;
      return {
        isHarmless,
        isUncertain: !complete,
        size: harmed.reduce((sum, row) => sum + (row.deleted_in === null ? row.dropped : row.messages), 0),
        text: [
          isHarmless && h('p', {}, 'No waiting message is dropped by that.'),
          bullets(lines, unknown.length + harmed.length + forgetful.length),
          !complete && h('p', {}, 'The count is not complete, so more may be lost.'),
        ],
      };
    },

    /**
     * @param {string} done
     * @returns {Promise<Exclude<Outcome, string | boolean | void>>}
     */
    async carryOut(done) {
      /** @type {Report} */
      const { dropped, complete } = await call(method, `${target}?report=true`, options);
      if (complete && !dropped) return { tone: 'good', text: done };
      return {
        tone: 'warning',
        text: `${done} It has dropped ${complete ? '' : 'at least '}${plural(dropped, 'message')}.`,
      };
    },
  };
}
