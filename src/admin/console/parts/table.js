// Rows and columns. This draws what it is given; `listing.js` adds search, paging and loading.

/** @import {Content} from '../core/dom.js' */
/** @import {Metered} from '../core/types.js' */
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { empty } from './panel.js';
import { figure, plain, rateOf } from './values.js';

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title Empty for a column of buttons.
 * @property {(row: Row) => Content} cell
 * @property {string} [sort] The field that orders it, as a dotted path.
 * @property {boolean} [numeric] Aligned right, and sorted largest first.
 * @property {boolean} [minor] Hidden on a narrow screen.
 * @property {(row: Row) => string | null} [below] What a narrow screen shows in its place, under the first cell.
 * @property {(rows: Row[]) => boolean} [when] Whether it has anything to say about these rows.
 */

/**
 * @template Row
 * @typedef {object} Layout
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => unknown[]} key What tells a row from the others.
 * @property {string} none What to say when there are no rows.
 */

/** @typedef {{field: string, reverse: boolean}} Order */
/** @typedef {Order & {choose: (field: string, largestFirst: boolean) => void}} Sorting */

/**
 * @template Row
 * @param {Layout<Row>} layout
 * @param {Row[]} rows
 * @param {Sorting} [sorting]
 */
export function table({ columns: all, key, none }, rows, sorting) {
  if (!rows.length) return empty(none);
  const columns = all.filter(({ when }) => when?.(rows) ?? true);
  const classes = columns.map(({ numeric, minor, title }) =>
    [numeric && 'numeric', minor && 'minor', !title && 'buttons'].filter(Boolean).join(' '),
  );
  const head = columns.map((column, index) => heading(column, classes[index], sorting));
  const body = rows.map((row) => {
    const below = columns.flatMap((column) => column.below?.(row) ?? []).join(' · ');
    const cells = columns.map((column, index) =>
      h('td', { class: classes[index], 'data-below': (index === 0 && below) || null }, column.cell(row)),
    );
    return h('tr', { 'data-key': JSON.stringify(key(row)) }, cells);
  });
  return h('div', { class: 'scroller' }, h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)));
}

/**
 * For rows that arrive inside another reply, and so cannot be paged.
 * @template Row
 * @param {Layout<Row>} layout
 * @param {Row[]} rows
 * @param {number} most
 */
export function firstRows(layout, rows, most) {
  const more = rows.length > most && h('footer', { class: 'pager' }, `and ${format.count(rows.length - most)} more`);
  return [table(layout, rows.slice(0, most)), more];
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {string} classes
 * @param {Sorting} [sorting]
 */
function heading({ title, sort, numeric = false }, classes, sorting) {
  const attributes = { scope: 'col', class: classes, 'aria-label': !title && 'Actions' };
  if (!sort || !sorting) return h('th', attributes, title);
  const current = sorting.field === sort;
  const onclick = () => sorting.choose(sort, numeric);
  const direction = current && (sorting.reverse ? 'descending' : 'ascending');
  return h('th', { ...attributes, 'aria-sort': direction }, h('button', { type: 'button', onclick }, title));
}

/**
 * @template {string} Field
 * @param {string} title
 * @param {Field} field
 * @returns {Column<Record<Field, string>>}
 */
export function textColumn(title, field) {
  return { title, sort: field, cell: (row) => plain(row[field]) };
}

/**
 * @template {string} Field
 * @param {string} title
 * @param {Field} field
 * @returns {Column<Partial<Record<Field, number>>>}
 */
export function countColumn(title, field) {
  return { title, sort: field, numeric: true, cell: (row) => figure(row[field]) };
}

/**
 * @param {string} title
 * @param {string} counter
 * @returns {Column<Metered>}
 */
export function rateColumn(title, counter) {
  const sort = `message_stats.${counter}_details.rate`;
  return { title, sort, numeric: true, cell: (row) => figure(rateOf(row, counter), format.rate) };
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @returns {Column<Row>}
 */
export function minor(column) {
  return { ...column, minor: true };
}

/** @type {Column<{vhost: string}>} */
export const VHOST = { ...minor(textColumn('Vhost', 'vhost')), below: ({ vhost }) => `vhost ${format.name(vhost)}` };

/**
 * @param {{node: string}[]} rows
 * @returns {boolean}
 */
export const onSeveralNodes = (rows) => rows.some(({ node }) => node !== rows[0].node);
