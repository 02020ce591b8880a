// The question before a DELETE, which is the same for most objects.

/** @import {Content} from '../core/dom.js' */
/** @import {Question} from '../parts/loss.js' */
import { go, listAddress } from '../core/address.js';
import { request } from '../core/api.js';
import { confirmDestruction } from '../parts/dialog.js';
import { confirmLoss } from '../parts/loss.js';

/**
 * @typedef {object} Removal
 * @property {string} action
 * @property {string | ((limit?: number) => string)} target A path of the API, for a loss of at most `limit` messages.
 * @property {() => Record<string, string>} [headers]
 * @property {string} done
 * @property {string} [section] Whose list to go to, once the object of the page is gone.
 */

/** @param {Removal & ({text: Content} | Pick<Question, 'assess' | 'fields' | 'validate'>)} removal */
export function confirmRemoval({ action, target, headers, done, section, ...question }) {
  /** @param {number | void} limit */
  async function submit(limit) {
    const address = typeof target === 'string' ? target : target(limit ?? undefined);
    await request('DELETE', address, { headers: headers?.() });
    if (section) go(listAddress(section));
    return done;
  }
  const form = { title: `${action}?`, action, submit };
  return 'assess' in question ? confirmLoss({ ...form, ...question }) : confirmDestruction({ ...form, ...question });
}
