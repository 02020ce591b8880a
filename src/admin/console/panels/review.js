// What an import, a restore or a migration would do to the definitions.

/** @import {Review} from '../core/types.js' */
import { h } from '../core/dom.js';
import { count } from '../core/format.js';
import { bullets } from '../parts/loss.js';
import { notice } from '../parts/panel.js';

/** @param {Review} review */
export const tallyOf = ({ added, updated, unchanged }) =>
  `${count(added)} added, ${count(updated)} updated and ${count(unchanged)} unchanged`;

/** @param {Review} review */
export function changesOf({ added, updated, changes, warnings }) {
  return h(
    'div',
    { class: 'loss' },
    changes && bullets(changes, added + updated),
    warnings.length > 0 && notice('warning', warnings.join('\n')),
  );
}
