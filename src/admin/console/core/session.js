// Who is logged in, and what their tags allow. The broker decides; the console only hides what it would refuse.

/** @import {Caller, LoginMethods} from './types.js' */
import { get, reasonOf, refusals, request, utf8 } from './api.js';
import { finishLogin } from './openid.js';

/** @typedef {'management' | 'policymaker' | 'monitoring' | 'administrator'} Role */

export const session = {
  /** @type {Caller | null} */
  user: null,
  /** @type {LoginMethods} */
  methods: { oauth_enabled: false },
  /** Why nobody is logged in, unless that is by the user's own choice. */
  trouble: '',
  onChange: () => {},
};

/** @param {Caller | null} user */
function become(user, trouble = '') {
  Object.assign(session, { user, trouble });
  session.onChange();
}

/** @param {Role} role */
export function may(role) {
  const tags = session.user?.tags ?? [];
  return role === 'management' || tags.includes(role) || tags.includes('administrator');
}

export async function restoreSession() {
  const methods = get('auth').catch(() => session.methods);
  const arrived = await finishLogin().catch((error) => {
    session.trouble = reasonOf(error);
    return null;
  });
  session.user = arrived ?? (await get('whoami').catch(() => null));
  session.methods = await methods;
}

/**
 * @param {string} name
 * @param {string} password
 */
export async function logIn(name, password) {
  const headers = { Authorization: `Basic ${btoa(utf8(`${name}:${password}`))}` };
  become(await (await request('POST', 'session', { headers })).json());
}

export async function logOut() {
  const reply = await request('DELETE', 'session');
  become(null);
  // Or the provider would let the next person at this browser in without a question.
  if (reply.status === 200) location.assign((await reply.json()).url);
}

refusals.onUnauthorized = (target) => {
  if (!session.user) return;
  if (target === 'whoami') become(null, 'Your session has expired or was ended. Log in again.');
  // If this is refused too, the session is over. Any other failure shows in the request that led here.
  else get('whoami').catch(() => {});
};
