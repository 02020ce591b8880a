// The login form. The address is left alone, so a deep link opens once the user is in.

import { reasonOf } from '../core/api.js';
import { h, patch } from '../core/dom.js';
import { beginLogin } from '../core/openid.js';
import { logIn, session } from '../core/session.js';
import { button } from '../parts/controls.js';
import { textField } from '../parts/fields.js';
import { notice } from '../parts/panel.js';

export function loginScreen() {
  document.title = 'Log in · leveret';
  const name = textField('Username', { required: true, autocomplete: 'username' });
  const password = textField('Password', { type: 'password', autocomplete: 'current-password' });
  const outcome = h('div', { class: 'outcome', role: 'alert' });
  /** @param {unknown} error */
  const fail = (error) => patch(outcome, notice('critical', reasonOf(error)));
  if (session.trouble) fail(session.trouble);

  const servers = Object.values(session.methods.oauth_resource_servers ?? {});
  const takesPassword = !session.methods.oauth_disable_basic_auth;
  const providers = servers.map(({ id, label = servers.length > 1 ? id : 'single sign-on' }) =>
    button(`Log in with ${label}`, () => beginLogin(id).catch(fail), 'primary'),
  );
  const form = h(
    'form',
    {},
    h('img', { src: 'console/logo.svg', alt: '', width: 44, height: 44 }),
    h('h1', {}, 'Log in to leveret'),
    ...providers,
    ...(takesPassword ? [name.element, password.element] : []),
    outcome,
    takesPassword && h('button', { class: servers.length ? '' : 'primary' }, 'Log in'),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = 'true';
    logIn(name.value(), password.value()).catch((error) => {
      form.ariaBusy = null;
      fail(error);
      password.input.select();
    });
  };
  return h('main', { class: 'login' }, form);
}
