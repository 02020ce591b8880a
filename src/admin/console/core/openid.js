// A login at an OpenID provider. The broker talks to the provider and keeps the tokens; the browser only goes there and
// comes back.

/** @import {Caller} from './types.js' */
import { request } from './api.js';

const PENDING = 'leveret-login';

/**
 * Leaves for the provider.
 * @param {string} resourceServer
 */
export async function beginLogin(resourceServer) {
  const body = { resource_server: resourceServer, console: new URL('.', location.href).href };
  const { url, attempt } = await (await request('POST', 'openid-login', { body })).json();
  sessionStorage.setItem(PENDING, JSON.stringify({ attempt, page: location.hash }));
  location.assign(url);
}

/**
 * Who has logged in, or null unless the browser has just come back from the provider.
 * @returns {Promise<Caller | null>}
 */
export async function finishLogin() {
  const callback = Object.fromEntries(new URLSearchParams(location.search));
  if (!('state' in callback)) return null;
  const { attempt, page = '' } = JSON.parse(sessionStorage.getItem(PENDING) ?? '{}');
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, '', location.pathname + page);
  if (!attempt) throw new Error('That login did not begin in this tab.');
  return (await request('POST', 'openid-callback', { body: { attempt, callback } })).json();
}
