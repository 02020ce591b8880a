// A table that the broker searches, sorts and pages, so that the browser holds one page however long the list is.
// Its state lives in the address.

/** @import {Page} from '../core/types.js' */
/** @import {View} from '../core/view.js' */
/** @import {Scope} from './scope.js' */
/** @import {Layout, Order, Sorting} from './table.js' */
import { parameter, rememberList, setParameters } from '../core/address.js';
import { ApiError, get, path, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { count } from '../core/format.js';
import { iconButton } from './controls.js';
import { searchBox, toggle, toolbar, vhostFilter } from './filters.js';
import { gapNotice, pollScope } from './scope.js';
import { table } from './table.js';

/**
 * @template Row
 * @typedef {object} Source
 * @property {(vhost: string) => string} path The API's list, for one vhost or, given '', for all.
 * @property {Layout<Row>} layout
 * @property {string} [sort] The field that orders it at first.
 */

/**
 * @typedef {object} Search
 * @property {string} search Labels the search box.
 * @property {string} [searchIn] The fields that it looks in, between commas, if more than the name.
 * @property {boolean} [perVhost]
 * @property {(scope: Scope) => string} [gaps] Says why rows may be missing.
 */

/**
 * The list that a page is about.
 * @template Row
 * @param {View} view
 * @param {Source<Row> & Search} source
 */
export function listing(view, source) {
  function filter() {
    rememberList();
    return { name: parameter('q'), use_regex: parameter('regex') === 'true', search_in: source.searchIn ?? '' };
  }
  const { gaps } = source;
  const scope = gaps && pollScope(view);
  const isPartial = () => Boolean(scope && (!scope.value || gaps(scope.value)));
  const { element, refresh } = paged(view, source, { prefix: '', size: 50, filter, isPartial });
  // What an empty list says depends on it.
  let wasPartial = true;
  scope?.each(() => wasPartial !== (wasPartial = isPartial()) && refresh());
  const changed = () => {
    setParameters({ page: '' });
    refresh();
    scope?.refresh();
  };
  const filters = toolbar(
    searchBox('q', source.search, changed),
    toggle('regex', 'Regex', changed),
    source.perVhost && vhostFilter(view, changed, 'All vhosts'),
  );
  return [filters, scope?.show((vhosts) => gapNotice(gaps?.(vhosts) ?? '')), h('section', { class: 'panel' }, element)];
}

/**
 * A list in a panel of a detail page.
 * @template Row
 * @param {View} view
 * @param {string} name Sets its parameters in the address apart from those of other lists.
 * @param {Source<Row> & {filter?: Record<string, string | boolean>}} source
 */
export function sublisting(view, name, source) {
  return paged(view, source, { prefix: `${name}.`, size: 15, filter: () => source.filter ?? {} }).element;
}

/**
 * @template Row
 * @param {View} view
 * @param {Source<Row>} source
 * @param {{prefix: string, size: number, filter: () => Record<string, string | boolean>, isPartial?: () => boolean}} options
 */
function paged(view, source, { prefix, size, filter, isPartial }) {
  const [pageKey, sortKey] = [`${prefix}page`, `${prefix}sort`];
  const wantedPage = () => Number(parameter(pageKey)) || 1;

  /** @returns {Order} */
  function order() {
    const sort = parameter(sortKey) || (source.sort ?? '');
    return { field: sort.replace(/^-/, ''), reverse: sort.startsWith('-') };
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Page<Row>>}
   */
  async function load(signal) {
    const { field, reverse } = order();
    const query = { page_size: size, sort: field, sort_reverse: reverse, ...filter() };
    /** @type {(page: number) => Promise<Page<Row>>} */
    const fetchPage = (page) => get(withQuery(source.path(parameter('vhost')), { page, ...query }), signal);
    const wanted = wantedPage();
    try {
      return await fetchPage(wanted);
    } catch (error) {
      if (wanted === 1 || !(error instanceof ApiError) || error.status !== 400) throw error;
      // The list has shrunk, and that page is past its end.
      const first = await fetchPage(1);
      setParameters({ [pageKey]: first.page_count > 1 ? String(first.page_count) : '' });
      return first.page_count > 1 ? fetchPage(first.page_count) : first;
    }
  }

  const feed = view.poll(load);
  /** @param {Record<string, string>} changes */
  const change = (changes) => {
    setParameters(changes);
    feed.refresh();
  };

  // These two start from the address, not from what is drawn, since a second click may come before the reply.
  /** @type {Sorting['choose']} */
  function choose(field, largestFirst) {
    const reverse = order().field === field ? !order().reverse : largestFirst;
    change({ [sortKey]: (reverse ? '-' : '') + field, [pageKey]: '' });
  }

  /** @param {number} step */
  function turn(step) {
    const page = wantedPage() + step;
    change({ [pageKey]: page > 1 ? String(page) : '' });
  }

  const element = feed.show((page) => {
    const none = page.total_count ? 'Nothing matches.' : isPartial?.() ? 'None that you can see.' : source.layout.none;
    return [
      table({ ...source.layout, none }, page.items, { ...order(), choose }),
      page.items.length > 0 && (page.page_count > 1 || !prefix) && pager(page, size, turn),
    ];
  });
  return { element, refresh: () => feed.refresh() };
}

/**
 * @param {Page<unknown>} page
 * @param {number} size
 * @param {(step: number) => void} turn
 */
function pager({ items, page, page_count, filtered_count, total_count }, size, turn) {
  const before = (page - 1) * size;
  const range = `${count(before + 1)}–${count(before + items.length)} of ${count(filtered_count)}`;
  return h(
    'footer',
    { class: 'pager' },
    h('span', {}, range, filtered_count < total_count && ` (${count(total_count)} in all)`),
    page_count > 1 && [
      iconButton('previous', 'Previous page', () => turn(-1), page <= 1),
      `Page ${count(page)} of ${count(page_count)}`,
      iconButton('next', 'Next page', () => turn(1), page >= page_count),
    ],
  );
}

/**
 * The path of a list that takes a vhost as its last segment.
 * @param {string} list
 */
export function inVhost(list) {
  return (/** @type {string} */ vhost) => (vhost ? path`${list}/${vhost}` : list);
}

/**
 * The path of a list that is found under its vhost.
 * @param {string} list
 */
export function underVhost(list) {
  return (/** @type {string} */ vhost) => (vhost ? path`vhosts/${vhost}/${list}` : list);
}
