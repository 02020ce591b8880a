// Looking at messages without taking them.

/** @import {Message, Queue} from '../core/types.js' */
/** @import {Filter} from './sifting.js' */
import { openForm } from '../parts/dialog.js';
import { numberField, selectField } from '../parts/fields.js';
import { filterFields, MOST_MESSAGES, periodFields, SHOWN_BYTES, sifter } from './sifting.js';

/** @typedef {{route: string, filter: Filter}} Look `route` is `peek`, `peek-unacked` or `peek-kept`. */

/**
 * @param {Queue} queue
 * @param {Look} start
 * @param {(look: Look, messages: Message[]) => void} show
 */
export function peek(queue, start, show) {
  /** @type {[string, string][]} */
  const routes = [['peek', 'Waiting']];
  if (queue.type !== 'stream') routes.push(['peek-unacked', 'Unacked, with their holders']);
  if (queue.rewind_window) routes.push(['peek-kept', 'Kept for a rewind']);
  const which = selectField('Which', routes, { value: start.route });
  const limit = numberField('At most', {
    value: start.filter.limit ?? 10,
    min: 1,
    max: MOST_MESSAGES,
    required: true,
    half: true,
  });
  const [filter, period] = [filterFields(start.filter, limit), periodFields(start.filter)];
  const searches = new Map(routes.map(([route]) => [route, sifter(queue, route)]));
  const isKept = () => which.value() === 'peek-kept';
  const offerPeriod = () => period.fields.forEach(({ element }) => (element.hidden = !isKept()));
  which.element.onchange = offerPeriod;
  offerPeriod();
  return openForm({
    title: `Peek at ${queue.name}`,
    action: 'Peek',
    text: 'The messages keep their order, flags and counts.',
    fields: [routes.length > 1 && which, ...period.fields, ...filter.fields, ...searches.values()],
    async check(signal) {
      const look = { route: which.value(), filter: { ...filter.value(), ...(isKept() && period.value()) } };
      const report = await searches.get(look.route)?.run({ ...look.filter, truncate: SHOWN_BYTES }, { signal });
      return { look, messages: report?.messages ?? [] };
    },
    submit: async ({ look, messages }) => show(look, messages),
  });
}
