import { expect, test } from './support/fixtures.js';

test('the keyboard alone finds, opens and declares', async ({ ui, page, broker }) => {
  await broker.openShop();
  await ui.open();
  const { keyboard } = page;
  await keyboard.type('gq');
  await expect(ui.rows).toHaveCount(2);
  await keyboard.type('jjk');
  await expect(page.getByRole('link', { name: 'audit' })).toBeFocused();
  await keyboard.type('/ord');
  await expect(ui.rows).toHaveText([/orders/]);
  for (const key of ['Escape', 'j', 'Enter']) await keyboard.press(key);
  await expect(ui.title).toHaveText('orders');

  await keyboard.press('Control+k');
  await keyboard.type('amq.');
  await expect(ui.dialog.getByRole('option', { selected: true })).toContainText('amq.direct');
  for (const key of ['ArrowDown', 'Enter']) await keyboard.press(key);
  await expect(ui.title).toHaveText('amq.fanout');

  await keyboard.press('?');
  await expect(ui.dialog).toContainText('Search this page');
  await keyboard.press('Escape');
  await keyboard.type('gq');
  await expect(ui.title).toHaveText('Queues');
  for (const key of ['Tab', 'Enter']) await keyboard.press(key);
  await expect(page.getByLabel('Name')).toBeFocused();
  await keyboard.type('typed\n');
  await expect(ui.title).toHaveText('typed');
});

test('the theme follows the system until it is switched, and is remembered', async ({ ui, page }) => {
  const [light, dark] = ['rgb(248, 248, 250)', 'rgb(14, 15, 19)'];
  const body = page.locator('body');
  await ui.open();
  await expect(body).toHaveCSS('background-color', light);
  await page.emulateMedia({ colorScheme: 'dark' });
  await expect(body).toHaveCSS('background-color', dark);
  await ui.press('Switch theme');
  await page.reload();
  await expect(body).toHaveCSS('background-color', light);
});

test('updates leave focus, selection and a half-filled form alone', async ({ ui, page, broker }) => {
  const channel = await broker.openShop();
  await ui.open('queues?sort=-messages_ready');
  await expect(ui.rows).toHaveText([/audit/, /orders/]);
  const link = page.getByRole('link', { name: 'audit' });
  await link.focus();
  await link.evaluate((element) => getSelection().selectAllChildren(element));
  await channel.unbindQueue('audit', 'shop', 'order.*');
  await channel.purgeQueue('audit');
  await channel.assertQueue('risen');
  channel.sendToQueue('risen', Buffer.from(''));
  await expect(ui.rows).toHaveText([/risen/, /./, /./]);
  await expect(link).toBeFocused();
  expect(await page.evaluate(() => getSelection().toString())).toBe('audit');

  await ui.press('Declare queue');
  await ui.fill({ Name: 'half' });
  await channel.deleteQueue('risen');
  await expect(ui.rows).toHaveCount(2);
  await expect(page.getByLabel('Name')).toBeFocused();
  await expect(page.getByLabel('Name')).toHaveValue('half');
});

test('polling rests while the tab is hidden or the user has paused it', async ({ ui, page, broker }) => {
  await page.clock.install();
  await ui.open('queues');
  await expect(page.getByRole('main')).toContainText('No queues yet');
  const hide = (hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, hidden);
  await page.evaluate(() => {
    const send = fetch;
    window.fetch = (...request) => (window.sent++, send(...request));
  });

  for (const [queue, rest, resume] of [
    ['first', () => hide(true), () => hide(false)],
    ['second', () => ui.press('Live'), () => ui.press('Paused')],
  ]) {
    await rest();
    await page.evaluate(() => (window.sent = 0));
    await page.clock.runFor(60_000);
    expect(await page.evaluate(() => window.sent)).toBe(0);
    await broker.api('PUT', `queues/%2F/${queue}`, { durable: true });
    await resume();
    await expect(ui.row(queue)).toBeVisible();
  }
});

test('no page is wider than a phone', async ({ ui, page, broker }) => {
  await broker.openShop();
  await page.setViewportSize({ width: 390, height: 800 });
  await ui.open();
  await ui.press('Menu');
  await page.getByRole('navigation').getByRole('link', { name: 'Users' }).click();
  await expect(page.getByRole('navigation')).toBeHidden();
  for (const address of ['', 'queues', 'queues/%2F/orders', 'channels', 'map', 'trace', 'events', 'users/guest']) {
    await ui.open(address);
    await expect(page.locator('main :is(table, .map svg)').first()).toBeVisible();
    expect(await page.evaluate(() => document.documentElement.scrollWidth), address).toBe(390);
  }
  for (const address of ['queues', 'channels', 'consumers']) {
    await ui.open(address);
    await expect(page.getByRole('columnheader', { name: 'Unacked' })).toBeInViewport({ ratio: 1 });
    const below = await ui.rows
      .locator('td')
      .first()
      .evaluate((cell) => getComputedStyle(cell, '::after').content);
    expect(below, address).toBe('"vhost /"');
  }
});

test('10,000 queues come a page at a time, and a link restores search, order and page', async ({
  ui,
  page,
  broker,
}) => {
  const names = Array.from({ length: 10_000 }, (_, number) => `q${String(number).padStart(4, '0')}`);
  await broker.api('POST', 'definitions/%2F', {
    queues: names.map((name) => ({ name, durable: true })),
    bindings: names.map((destination) => ({
      source: 'amq.fanout',
      destination,
      destination_type: 'queue',
      routing_key: '',
    })),
  });
  const channel = await broker.channel();
  channel.sendToQueue('q7777', Buffer.from(''));
  await channel.waitForConfirms();
  const sizes = [];
  page.on('response', (reply) => sizes.push(Number(reply.headers()['content-length'] ?? 0)));
  const pager = page.locator('.pager');

  await ui.open('queues');
  await expect(pager).toContainText('1–50 of 10,000');
  await expect(ui.rows).toHaveCount(50);
  await ui.press('Ready');
  await expect(ui.rows.first()).toContainText('q7777');
  await ui.press('Name');
  await ui.press('Name');
  await page.getByRole('searchbox').fill('q12');
  await expect(pager).toContainText('1–50 of 100 (10,000 in all)');
  await ui.press('Next page');
  await expect(ui.rows.first()).toContainText('q1249');
  await page.reload();
  await expect(ui.rows.first()).toContainText('q1249');
  await expect(page.getByRole('searchbox')).toHaveValue('q12');

  await ui.open('queues?page=999');
  await expect(pager).toContainText('Page 200 of 200');
  await ui.open('exchanges/%2F/amq.fanout');
  await expect(pager).toContainText('1–15 of 10,000');
  await ui.open('map');
  await expect(pager).toContainText('9,940 queues');
  await ui.open();
  await expect(ui.tile('Queues')).toHaveText('10,000');
  expect(Math.max(...sizes)).toBeGreaterThan(10_000);
  expect(Math.max(...sizes)).toBeLessThan(250_000);
});
