// Who is logged in, and what their tags allow. The broker decides; the console only hides what it would refuse.

/** @import {Caller, LoginMethods} from './types.js' */
import { ApiError, get, reasonOf, refusals, request, utf8 } from './api.js';
import { same } from './json.js';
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

/** All tabs share one cookie, so each tells the others of a login or a logout. */
const tabs = new BroadcastChannel('leveret.session');
tabs.onmessage = () => checkSession().catch(() => {});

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
  if (arrived) tabs.postMessage('changed');
  /** @param {unknown} error */
  const nobody = (error) => {
    if (!(error instanceof ApiError && error.status === 401)) session.trouble ||= reasonOf(error);
    return null;
  };
  session.user = arrived ?? (await get('whoami').catch(nobody));
  session.methods = await methods;
}

/**
 * @param {string} name
 * @param {string} password
 */
export async function logIn(name, password) {
  const headers = { Authorization: `Basic ${btoa(utf8(`${name}:${password}`))}` };
  become(await (await request('POST', 'session', { headers })).json());
  tabs.postMessage('changed');
}

export async function logOut() {
  const reply = await request('DELETE', 'session');
  become(null);
  tabs.postMessage('changed');
  // Or the provider would let the next person at this browser in without a question.
  if (reply.status === 200) location.assign((await reply.json()).url);
}

/**
 * Takes up another name or other tags, if the broker has those for this browser now.
 * @param {AbortSignal} [signal]
 */
export async function checkSession(signal) {
  const before = session.user;
  /** @type {Caller} */
  const user = await get('whoami', signal);
  if (session.user === before && !same([user.name, user.tags], [before?.name, before?.tags])) become(user);
}

refusals.onUnauthorized = (target, reason) => {
  if (!session.user) return;
  // If this is refused too, the session is over. Any other failure shows in the request that led here.
  if (target !== 'whoami') return void get('whoami').catch(() => {});
  const why = reason.startsWith('log in with') ? 'it was logged out in another tab, or is too old' : reason;
  become(null, `Your session has ended: ${why.replace('the session has ended: ', '')}. Log in again.`);
};
