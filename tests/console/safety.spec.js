import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, test } from './support/fixtures.js';

const HOSTILE = `<img src=x onerror=alert(1)>"'&amp;/%2F?#é`;

test('hostile names and bodies are text on every page, and their links work', async ({ ui, page, broker }) => {
  const name = encodeURIComponent(HOSTILE);
  await broker.api('PUT', `vhosts/${name}`, { description: HOSTILE, tags: [HOSTILE] });
  await broker.api('PUT', `policies/${name}/${name}`, { pattern: 'img', definition: { 'max-length': 9 } });
  await broker.addUser(HOSTILE, [HOSTILE]);
  const channel = await broker.channel(HOSTILE, HOSTILE);
  await channel.assertExchange(HOSTILE, 'direct', { arguments: { [HOSTILE]: HOSTILE } });
  await channel.assertQueue(HOSTILE);
  await channel.bindQueue(HOSTILE, HOSTILE, HOSTILE);
  const { consumerTag } = await channel.consume(HOSTILE, () => {}, { consumerTag: HOSTILE });
  const main = page.getByRole('main');
  async function showsText(where) {
    await expect(where).toContainText(HOSTILE);
    await expect(page.locator('img[src=x]')).toHaveCount(0);
  }

  for (const list of ['queues', 'exchanges', 'consumers', 'vhosts', 'users', 'policies']) {
    await ui.open(list);
    await expect(ui.title).toHaveText(new RegExp(list, 'i'));
    await main.getByRole('link', { name: HOSTILE }).first().click();
    await expect(ui.title).toHaveText(HOSTILE);
    await showsText(ui.panel('Details'));
  }
  await ui.open('events');
  await showsText(ui.row('queue.created'));
  await ui.open('connections');
  await showsText(ui.rows);
  await ui.open(`map?vhost=${name}`);
  await expect(page.locator('.box strong')).toHaveText(Array(3).fill(/^<img src=x o.*%2F\?#é$/));

  await channel.cancel(consumerTag);
  await ui.open(`trace?vhost=${name}`);
  await expect(page.getByText('watching', { exact: true })).toBeVisible();
  channel.publish(HOSTILE, HOSTILE, Buffer.from(HOSTILE), { headers: { [HOSTILE]: HOSTILE } });
  await showsText(ui.rows.locator('td').last());
  await ui.open();
  await showsText(ui.panel('Needs attention'));
  await ui.open(`queues/${name}/${name}`);
  await ui.press('Get messages');
  await ui.submit('Get');
  await showsText(page.locator('pre'));
  await ui.press('Unbind');
  await showsText(ui.dialog);
  await ui.submit('Unbind');
  await ui.press('Delete');
  await ui.submit('Delete queue');
  expect(await broker.get(`queues/${name}`)).toEqual([]);
});

test('a name that a browser would take for a step up the path reaches no other object', async ({ ui, page }) => {
  await ui.open('vhosts');
  await ui.press('New vhost');
  await ui.fill({ Name: '..' });
  await ui.refused('Save', 'cannot address');
  await ui.open('queues/../vhosts');
  await expect(page.getByRole('alert')).toContainText('cannot address');
});

test('another origin can neither act with a logged-in browser nor frame it', async ({ ui, context, broker }) => {
  await broker.api('PUT', 'queues/%2F/jobs', { durable: true });
  await ui.open();
  // Another port of the same host is the hardest case: the browser sends it the cookie, SameSite or not.
  const site = createServer((_, response) => response.setHeader('Content-Type', 'text/html').end('<body>'));
  await once(site.listen(0, '127.0.0.1'), 'listening');
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${site.address().port}`);
  site.close();

  const publish = `${broker.url}/api/exchanges/%2F/amq.default/publish`;
  const body = JSON.stringify({ routing_key: 'jobs', payload: 'x', payload_encoding: 'string', properties: {} });
  const headers = { 'X-Requested-With': 'leveret' };
  const attempt = (url, options) =>
    other.evaluate(
      ([url, options]) =>
        fetch(url, { credentials: 'include', ...options }).then(
          ({ type }) => type,
          () => 'blocked',
        ),
      [url, options],
    );
  expect(await attempt(`${broker.url}/api/users`, { headers })).toBe('blocked');
  expect(await attempt(`${broker.url}/api/queues/%2F/jobs`, { method: 'DELETE', headers })).toBe('blocked');
  expect(await attempt(publish, { method: 'POST', body, headers })).toBe('blocked');
  await attempt(publish, { method: 'POST', body, mode: 'no-cors' });
  expect(await broker.get('queues/%2F/jobs')).toMatchObject({ messages: 0 });

  // The same request does act from the console's own origin.
  await ui.page.evaluate(([url, options]) => fetch(url, options), [publish, { method: 'POST', body, headers }]);
  expect(await broker.get('queues/%2F/jobs')).toMatchObject({ messages: 1 });

  const refusal = other.waitForEvent('console', (message) => message.text().includes('frame-ancestors'));
  await other.evaluate(
    (src) => document.body.append(Object.assign(document.createElement('iframe'), { src })),
    broker.url,
  );
  await refusal;
});
