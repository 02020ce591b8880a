// The doctor's findings.

/** @import {Concern, Named} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
import { href } from '../core/address.js';
import { get, path, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { button } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { panel } from '../parts/panel.js';
import { hiddenVhosts, pollScope } from '../parts/scope.js';
import { badge, exchangeLink, faint, link, nodeLink, queueLink } from '../parts/values.js';

const FIRST_CONCERNS = 4;

/**
 * The first few, without those that only follow from others.
 * @param {Concern[]} concerns
 */
const folded = (concerns) => concerns.filter(({ cause }) => !cause).slice(0, FIRST_CONCERNS);

/** @param {View} view */
export function attentionPanel(view) {
  /** @type {Feed<Concern[]>} */
  const feed = view.poll('attention');
  const scope = pollScope(view);
  const hidden = () => scope.value && hiddenVhosts(scope.value);
  let expanded = false;
  function expand() {
    expanded = !expanded;
    feed.refresh();
  }
  const list = feed.show((concerns) => {
    if (concerns.length) return h('ul', {}, (expanded ? concerns : folded(concerns)).map(concern));
    // No all-clear for what has not been looked at.
    return (
      hidden() === '' &&
      h('p', { class: 'concern good' }, icon('good'), 'No alarms, and nothing else that needs attention.')
    );
  });
  const gap = scope.show(() => {
    const why = hidden();
    return why
      ? h('p', { class: 'concern warning' }, icon('warning'), `${why} Trouble there is not listed here.`)
      : null;
  });
  const more = feed.show(
    (all) =>
      all.length > folded(all).length && button(expanded ? 'Show fewer' : `Show all ${all.length}`, expand, 'small'),
  );
  return panel('Needs attention', [list, gap], more);
}

/**
 * Nothing unless the queue has findings.
 * @param {View} view
 * @param {Named} queue
 */
export function queueAttention(view, { vhost, name }) {
  const feed = view.poll(async (signal) => {
    /** @type {Concern[]} */
    const all = await get(path`attention/${vhost}`, signal);
    return all.filter(({ queue }) => queue === name);
  }, 5000);
  return feed.show((own) => own.length > 0 && panel('Needs attention', h('ul', {}, own.map(concern))));
}

/** @param {Concern} concern */
function culprit({ kind, vhost, queue, exchange, connection }) {
  // The last connection of a client that opens one for each message is gone by now.
  const closed = withQuery(href('events'), { vhost: vhost ?? '', kind: 'connection' });
  const links = [
    connection !== undefined && link(`Connection ${connection}`, 'connections', connection),
    kind === 'churn' && h('a', { class: 'name', href: closed }, 'Closed connections'),
    vhost !== null &&
      queue !== null &&
      exchange !== null &&
      link(`Exchange ${exchange || '(default)'}`, 'exchanges', vhost, exchange || 'amq.default'),
  ].filter(Boolean);
  return links.length > 0 && h('span', { class: 'culprit' }, links);
}

/** @param {Concern} finding */
function concern(finding) {
  const { kind, severity, cause, node, vhost, queue, exchange, consumer, connection, summary, remedy } = finding;
  const subject =
    vhost !== null && (queue !== null ? queueLink(vhost, queue) : exchange !== null && exchangeLink(vhost, exchange));
  const tone = severity === 'notice' ? 'info' : severity;
  const key = JSON.stringify([kind, node, vhost, queue, exchange, consumer, connection]);
  return h(
    'li',
    { class: `concern ${tone}${cause ? ' effect' : ''}`, 'data-key': key },
    icon(tone),
    h('p', {}, h('strong', {}, subject, ' ', summary), ' ', !cause && faint(remedy), culprit(finding)),
    node && nodeLink(node),
    vhost !== null && faint(`vhost ${format.name(vhost)}`),
    badge(kind.replaceAll('_', ' '), tone),
  );
}
