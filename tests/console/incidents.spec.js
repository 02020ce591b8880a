// What the console tells after an incident.

import { expect, FLOWING, test } from './support/fixtures.js';

test('a wrong purge is in the log and on the plots, and is rewound', async ({ ui, page, broker }) => {
  const orders = await broker.fill('orders', ['a', 'b', 'c'], { arguments: { 'x-rewind-window': 600_000 } });
  await orders.assertQueue('other');
  await orders.purgeQueue('orders');
  await ui.open('events?limit=1');
  await expect(page.locator('.pager')).toContainText('These are the newest 1.');
  await ui.open('events');
  await page.getByLabel('Kind').selectOption('Deletions and purges');
  await expect(ui.rows).toHaveText([/queue\.purged.*orders.*3guestAMQP/]);
  await page.getByRole('searchbox', { name: 'Since' }).fill('soon');
  await expect(page.getByRole('alert')).toContainText('since: expected');
  await page.getByRole('searchbox', { name: 'Since' }).fill('1h');
  await ui.rows.getByRole('link', { name: 'orders' }).click();

  await expect(ui.panel('Events').locator('tbody .badge')).toHaveText(['queue.purged', 'queue.created']);
  await expect(ui.tile('Kept for a rewind')).toHaveText('3');
  await ui.panel('Queued messages').locator('.mark').hover({ force: true });
  await expect(page.locator('.caption')).toContainText('queue.purged orders (3 messages) by guest');
  await ui.press('Rewind');
  await ui.fill({ 'Left since': 'yesterday' });
  await ui.refused('Count', 'since: expected');
  await ui.asked('Count', '3 messages to orders', { 'Left since': '5m' });
  expect(await orders.depth()).toBe(0);
  await ui.submit('Rewind');
  expect(await orders.depth()).toBe(3);
});

test('plots open filled, for any period', async ({ ui, page, broker }) => {
  await broker.openShop();
  const samples = async () => (await broker.get('queues/%2F/audit?lengths_age=60')).messages_ready_details.samples;
  await expect.poll(async () => (await samples()).length, { intervals: [250] }).toBeGreaterThan(1);
  await ui.open('queues/%2F/audit');
  // So that it can gather nothing itself.
  await ui.press('Live');
  for (const title of ['Message rates', 'Queued messages', 'Age of the oldest message']) {
    await expect(ui.panel(title).locator('.stroke').last()).toHaveAttribute('d', /^M[\d.,]+(L[\d.,]+)+$/);
  }
  await expect(ui.panel('Message rates').locator('.key').first()).toHaveText(FLOWING);
  await page.getByLabel('Period').selectOption('Last week');
  await expect(ui.panel('Queued messages').locator('.axes')).toContainText(/Mon|Tue/);
});

test('a finding leads to its queue and connection, and the queue shows who holds what', async ({
  ui,
  page,
  broker,
}) => {
  const jobs = await broker.fill('jobs', ['poison', 'next'], {
    maxLength: 5,
    deadLetterExchange: 'amq.fanout',
    arguments: { 'x-consumer-timeout': 600_000 },
  });
  const worker = await broker.channel('worker');
  let rounds = 0;
  await worker.prefetch(1);
  await worker.consume('jobs', (message) => ++rounds <= 12 && worker.reject(message), { consumerTag: 'packer' });
  await expect.poll(() => rounds).toBe(13);
  await jobs.put([...'abcde']);
  await ui.open();
  const finding = ui.panel('Needs attention').getByRole('listitem').filter({ hasText: 'redelivered' });
  await finding.getByRole('link', { name: 'jobs' }).click();
  await expect(ui.title).toHaveText('jobs');
  await expect(ui.panel('Details')).toContainText('Dead-letteredmaxlen: 1');
  await expect(ui.row('packer', ui.panel('Consumers')).getByRole('cell').nth(7)).toHaveText('1');
  await ui.press('Unacked');
  await expect(page.getByRole('article')).toHaveText([/Held bypacker of user guest.*workerHeld for\d+s.*poison/]);
  await finding.getByRole('link', { name: /^Connection/ }).click();
  await ui.press('Close connection');
  await expect(ui.dialog).toContainText('1 unacked message requeued');
});
