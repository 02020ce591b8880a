// Logins at a real OpenID provider.

import amqp from 'amqplib';
import { Broker } from './support/broker.js';
import { test as base, expect } from './support/fixtures.js';
import { Provider } from './support/provider.js';

const test = base.extend({
  secret: [undefined, { option: true }],
  prefix: ['', { option: true }],
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  provider: async ({}, use) => {
    const provider = await Provider.start();
    await use(provider);
    await provider.stop();
  },
  otherOrigin: ({ provider }, use) => use(provider.issuer),
  broker: async ({ provider, secret, prefix }, use) => {
    const http = `http.path_prefix = '${prefix}'\nhttp.password_form = ${!secret}`;
    const broker = await Broker.start(http + provider.settings(secret));
    provider.register(`${broker.url}${prefix}/`, secret);
    await use(broker);
    await broker.stop();
  },
});
test.use({ ignoreHTTPSErrors: true });

async function signIn(ui, account, action = 'Sign in') {
  await ui.press('Log in with single sign-on');
  await ui.page.getByLabel('Account').fill(account);
  await ui.press(action);
}

test('a login keeps its deep link, shows the browser no token, and ends at the provider too', async ({
  ui,
  page,
  broker,
  provider,
}) => {
  const seen = [];
  page.on('request', (request) => seen.push(request.url(), request.postData()));
  await page.goto(`${broker.url}/#/queues`);
  await expect(page.getByLabel('Username')).toBeVisible();
  await signIn(ui, 'monitoring');
  await expect(ui.title).toHaveText('Queues');
  expect(page.url()).toBe(`${broker.url}/#/queues`);
  await expect(page.getByRole('navigation').getByRole('link', { name: /Nodes|Users/ })).toHaveText(['Nodes']);
  await ui.press('Declare queue');
  await ui.submit('Declare', { Name: 'mine' });
  expect(await broker.get('queues/%2F/mine')).not.toBeNull();
  await page.reload();
  await expect(ui.button('Log out')).toBeVisible();
  expect(await page.evaluate(() => document.cookie + JSON.stringify([localStorage, sessionStorage]))).toBe('[{},{}]');
  seen.push(JSON.stringify(await page.context().cookies()));

  await ui.press('Log out');
  await ui.press('Sign out');
  await expect(ui.title).toHaveText('Log in to leveret');
  expect(provider.revocations).toBe(1);
  await ui.press('Log in with single sign-on');
  await expect(page.getByLabel('Account')).toBeVisible();
  expect(provider.issued).toHaveLength(3);
  expect(provider.issued.filter((token) => seen.join().includes(token))).toEqual([]);
});

test.describe('with a client secret, below a prefix', () => {
  test.use({ secret: 'only-the-broker-knows', prefix: '/mq' });

  test('a session and its trace outlast their first token', async ({ ui, page, broker, provider }) => {
    provider.tokenLife = 4;
    await page.goto(`${broker.url}/mq/#/trace?vhost=%2F`);
    await expect(ui.button('Log in with single sign-on')).toBeVisible();
    await expect(page.getByLabel('Username')).toHaveCount(0);
    await signIn(ui, 'administrator');
    await expect(ui.title).toHaveText('Trace');
    broker.keepPublishing(await broker.channel(), 'amq.direct', 'early');
    await expect(ui.row('early').first()).toBeVisible();
    await expect.poll(() => provider.refreshes).toBeGreaterThan(2);
    broker.keepPublishing(await broker.channel(), 'amq.direct', 'late');
    await expect(ui.row('late').first()).toBeVisible();
  });
});

test('without a refresh token, the console says when the session has expired', async ({ ui, page, provider }) => {
  Object.assign(provider, { tokenLife: 5, givesRefreshTokens: false });
  await page.goto(ui.url);
  await signIn(ui, 'management');
  await expect(ui.title).toHaveText('Overview');
  await expect(page.getByRole('alert')).toContainText('its login has expired');
});

test('a login that fails is explained', async ({ ui, page, provider }) => {
  await page.goto(`${ui.url}/js/oidc-oauth/login-callback.html?state=planted&code=planted`);
  await expect(page.getByRole('alert')).toHaveText('That login did not begin in this tab.');
  await signIn(ui, '', 'Cancel');
  await expect(page.getByRole('alert')).toContainText('access_denied');
  await signIn(ui, 'visitor');
  await expect(page.getByRole('alert')).toContainText("user 'visitor' lacks the tag 'management'");
  expect(page.url()).toBe(`${ui.url}/`);
  await provider.stop();
  await ui.logIn('guest', 'guest');
  await expect(ui.title).toHaveText('Overview');
});

test("a program logs in with the provider's token, and renews it", async ({ broker, provider, request }) => {
  const { hostname, port } = new URL(broker.amqpUrl);
  const password = await provider.serviceToken(request, 'mq.read:*/*/*');
  const connection = await amqp.connect({ hostname, port, username: '', password });
  const declare = async () => (await connection.createChannel()).on('error', () => {}).assertQueue('orders');
  await expect(declare()).rejects.toThrow(/configure access to queue 'orders' .* refused for user 'till'/);
  await connection.updateSecret(Buffer.from(await provider.serviceToken(request, 'mq.configure:*/*')), 'renewal');
  await declare();
  await connection.close();
});
