import { expect, FLOWING, test } from './support/fixtures.js';

test('the overview says what needs attention, and plots the traffic', async ({ ui, page, broker }) => {
  await ui.open();
  const attention = ui.panel('Needs attention');
  await expect(attention).toContainText('No alarms');

  broker.keepPublishing(await broker.openShop(), 'shop', 'typo');
  await expect(attention).toContainText('unroutable');
  await expect(ui.tile('Published')).toHaveText(FLOWING);
  await expect(ui.tile('Consumers')).toHaveText('1');
  await expect(ui.panel('Message rates').locator('.key', { hasText: 'Acked' })).toHaveText(FLOWING);
  await expect(ui.panel('Queued messages').locator('.indigo .stroke')).toHaveAttribute('d', /^M[\d.,]+(L[\d.,]+)+$/);
  await ui.panel('Message rates').getByRole('img').hover();
  await expect(page.locator('.cursor')).toHaveText(/\d\d:\d\d:\d\d/);
  await expect(ui.panel('Nodes')).toContainText(/MiB of .*free/);

  await attention.getByRole('link', { name: 'audit' }).first().click();
  await expect(ui.tile('Ready')).toHaveText(/[1-9]/);
  await expect(ui.row('shop', ui.panel('Incoming'))).toHaveText(FLOWING);
});

test('an alarm comes first', async ({ ui, broker }) => {
  await broker.openShop();
  await broker.ctl('set_disk_free_limit', '1000000GB');
  await ui.open();
  await expect(ui.panel('Needs attention').getByRole('listitem').first()).toContainText(/disk/i);
  const { stdout } = await broker.ctl('doctor', '--formatter', 'json').catch((failure) => failure);
  await expect(ui.panel('Needs attention')).toContainText(JSON.parse(stdout)[0].remedy);
  await expect(ui.panel('Nodes').locator('.state')).toHaveText('alarm');
});

test('a node shows its resources and listeners', async ({ ui, broker }) => {
  await ui.open('nodes');
  await ui.rows.getByRole('link').click();
  await expect(ui.panel('Memory')).toContainText(/Used[\d.]+ MiB/);
  await expect(ui.panel('Listeners')).toContainText(new URL(broker.amqpUrl).port);
});

test('links lead from a consumer to its channel and connection, which can be closed', async ({ ui, page, broker }) => {
  await broker.openShop();
  await ui.open('consumers');
  await page.getByRole('link', { name: 'packer' }).click();
  await expect(ui.panel('Details')).toContainText(/Queueorders.*Prefetch25/);
  await page.getByRole('link', { name: /\(1\)$/ }).click();
  await expect(ui.panel('Message rates').locator('.key', { hasText: /^Delivered/ })).toHaveText(FLOWING);
  await expect(ui.panel('Consumers')).toContainText('packer');
  await ui.panel('Details').getByRole('link', { name: '->' }).click();
  await expect(ui.panel('Client properties')).toContainText('amqplib');
  await expect(ui.panel('Channels')).toContainText('confirm');
  await ui.open('channels');
  await expect(ui.rows).toHaveText([FLOWING, FLOWING]);

  const { closed } = await broker.channel('unwanted');
  await ui.open('connections');
  await page.getByRole('searchbox').fill(' unwanted ');
  await expect(ui.rows).toHaveCount(1);
  await ui.row('unwanted').getByRole('link').click();
  await ui.press('Close connection');
  await ui.submit('Close connection', { Reason: 'à bientôt ✓' });
  expect((await closed).message).toContain('à bientôt ✓');
  await expect(page.getByRole('main')).toContainText('Nothing matches.');
  await expect(page.getByRole('searchbox')).toHaveValue('unwanted');
});

test('the map shows the rate on each edge, and narrows to a search', async ({ ui, page, broker }) => {
  const channel = await broker.openShop();
  await channel.assertExchange('mirror', 'fanout');
  await channel.bindExchange('mirror', 'shop', 'refund.#');
  await channel.bindExchange('shop', 'mirror', '');
  await channel.assertQueue('aside');
  await ui.open('map');
  const names = page.locator('.box strong');
  await expect(names).toHaveText(['mirror', 'shop', 'aside', 'audit', 'orders', 'worker']);
  await expect(page.locator('.rate.busy text')).toHaveText([FLOWING, FLOWING, FLOWING]);
  await expect(page.locator('.rate.idle text')).toHaveText(['0/s', '0/s']);

  await page.getByRole('link', { name: /^worker/ }).hover();
  await expect(page.locator('.box:not(.far) strong')).toHaveText(['orders', 'worker']);
  await page.getByRole('searchbox').fill('audit');
  await expect(names).toHaveText(['shop', 'audit']);
  await page.getByRole('link', { name: /^audit/ }).click();
  await expect(ui.title).toHaveText('audit');
});

test('the map draws the ways of dead letters, and keeps long names apart', async ({ ui, page, broker }) => {
  const long = (region) => `com.example.orders.fulfilment.${region}.priority.retry.after.failure.v2`;
  const channel = await broker.fill('dead', []);
  await channel.assertQueue(long('east'), { deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
  await channel.assertQueue(long('west'), { deadLetterExchange: 'amq.fanout' });
  await ui.open('map');
  await expect(page.locator('.edge.dead')).toHaveCount(2);
  await expect(page.locator('.box', { hasText: 'east' })).toHaveCount(1);
  await expect(page.locator('.box', { hasText: 'west' })).toContainText('dead end');
});

test('the trace counts all queues, names message and consumer, pauses, and outlasts Back', async ({
  ui,
  page,
  broker,
}) => {
  const channel = await broker.channel();
  for (let number = 0; number < 40; number++) {
    await channel.assertQueue(`q${number}`);
    await channel.bindQueue(`q${number}`, 'amq.fanout', '');
  }
  await channel.consume('q0', () => {}, { consumerTag: 'packer' });
  await ui.open('trace');
  await expect(page.getByText('watching', { exact: true })).toBeVisible();
  channel.publish('amq.fanout', '', Buffer.from('body'), { messageId: 'm-1' });
  await expect(ui.row('published')).toContainText('+38');
  await expect(ui.row('delivered')).toContainText('id m-1to packerbody');
  await ui.press('Live');
  channel.sendToQueue('q1', Buffer.from('later'));
  await expect(page.getByText('3 events')).toBeVisible();
  await expect(ui.rows).toHaveCount(2);
  await ui.press('Paused');
  await ui.row('later').getByRole('link', { name: 'q1' }).click();
  await expect(ui.title).toHaveText('q1');
  await page.goBack();
  await expect(ui.rows).toHaveCount(3);
});

test('the trace follows messages, filters them, and stops', async ({ ui, page, broker }) => {
  const channel = await broker.channel();
  await channel.assertQueue('graves');
  await channel.assertQueue('brief', { messageTtl: 0, deadLetterExchange: '', deadLetterRoutingKey: 'graves' });
  await channel.assertQueue('jobs');
  await channel.consume('jobs', (message) => channel.ack(message));
  const watching = page.getByText('watching', { exact: true });
  await ui.open('trace');
  await expect(watching).toBeVisible();

  for (const key of ['jobs', 'nowhere', 'brief']) channel.publish('', key, Buffer.from(`to ${key}`));
  for (const event of [/published.*to jobs/, /delivered.*jobs/, /acked/, /unroutable.*nowhere/, /dead-lettered/]) {
    await expect(ui.row(event).first()).toBeVisible();
  }

  await page.getByRole('searchbox', { name: 'Routing key' }).fill('eu.#');
  await expect(ui.rows).toHaveCount(0);
  await expect(watching).toBeVisible();
  for (const key of ['us.east', 'eu.west']) channel.publish('amq.topic', key, Buffer.from(''));
  await expect(ui.rows).toHaveText([/eu\.west/]);
  expect(page.url()).toContain('routing_key=eu.%23');

  const hungUp = page.waitForEvent('requestfailed', (request) => request.url().includes('/api/trace/'));
  await ui.press('Stop');
  await hungUp;
  await ui.press('Clear');
  await expect(ui.rows).toHaveCount(0);
});

test('the trace of a queue or an exchange shows nothing else', async ({ ui, page, broker }) => {
  const channel = await broker.openShop();
  await channel.assertQueue('quiet');
  for (const address of ['queues/%2F/quiet', 'exchanges/%2F/amq.default']) {
    await ui.open(address);
    await page.getByRole('main').getByRole('link', { name: 'Trace' }).click();
    await expect(page.getByText('watching', { exact: true })).toBeVisible();
    channel.sendToQueue('quiet', Buffer.from('whisper'));
    await expect(ui.row('whisper')).toHaveCount(1);
    await expect(ui.row('order.new')).toHaveCount(0);
  }
});
