import { expect, test } from './support/fixtures.js';

test('a queue is declared with typed arguments, and a refusal keeps the form', async ({ ui, page, broker }) => {
  await ui.open('queues');
  await ui.press('Declare queue');
  await ui.fill({ Name: 'jobs', Type: 'quorum', Durable: false });
  await ui.addEntry('argument', 'x-max-length', 'many');
  await ui.refused('Declare', '"x-max-length" must be a number');
  await ui.fill({ Value: '5' });
  await ui.refused('Declare', /classic queue can be other than durable/);
  await ui.submit('Declare', { Durable: true });
  await expect(ui.title).toHaveText('jobs');
  await expect(page.getByRole('status')).toHaveText('Queue declared.');
  await expect(ui.panel('Details')).toContainText('x-max-length: 5');
  expect(await broker.get('queues/%2F/jobs')).toMatchObject({ type: 'quorum', arguments: { 'x-max-length': 5 } });
});

test('an exchange is declared, bound, published to, unbound and deleted', async ({ ui, broker }) => {
  const channel = await broker.channel();
  await channel.assertQueue('inbox');
  await ui.open('exchanges');
  await ui.press('Declare exchange');
  await ui.submit('Declare', { Name: 'news', Type: 'topic' });
  const out = ui.panel('Bindings out');
  await ui.press('Bind', out);
  await ui.fill({ Destination: 'inbox', 'Routing key': 'a/b%.#' });
  await ui.addEntry('argument', 'note', 'kept');
  await ui.submit('Bind');
  await ui.press('Bind', out);
  await ui.submit('Bind', { To: 'exchange', Destination: 'amq.fanout' });
  await ui.press('Bind', ui.panel('Bindings in'));
  await ui.submit('Bind', { 'From exchange': 'amq.direct', 'Routing key': 'in' });
  await expect(ui.panel('Bindings in')).toContainText('amq.direct');

  await ui.press('Explain route');
  await ui.submit('Explain', { 'Routing key': 'A/b%.c' });
  await expect(ui.panel('Route')).toContainText('reaches no queue');
  await expect(ui.row('inbox', ui.panel('Route'))).toContainText(/nearly.*differ in letter case/);
  await ui.press('Explain route');
  await ui.submit('Explain', { 'Routing key': '' });
  await expect(ui.panel('Route').getByRole('article')).toHaveText([/^news.*matchesamq\.fanout/, /has no bindings/]);

  await ui.press('Publish');
  await ui.fill({ 'Routing key': 'astray', Payload: 'héllo' });
  await ui.refused('Publish', 'reached no queue');
  await ui.fill({ 'Routing key': 'a/b%.c' });
  await ui.addEntry('header', 'from', 'console');
  await ui.addEntry('property', 'priority', '3');
  await ui.press('Publish', ui.dialog);
  await expect(ui.dialog).toContainText('1 message published');
  await ui.press('Close', ui.dialog);
  const { content, properties } = await channel.get('inbox');
  expect(content.toString()).toBe('héllo');
  expect(properties).toMatchObject({ deliveryMode: 2, priority: 3, headers: { from: 'console' } });

  for (const destination of ['inbox', 'amq.fanout']) {
    await ui.press('Unbind', ui.row(destination, out));
    await ui.submit('Unbind');
  }
  await expect(out).toContainText('Nothing is bound');
  await ui.press('Delete');
  await ui.submit('Delete exchange');
  await expect(ui.title).toHaveText('Exchanges');
  expect(await broker.get('exchanges/%2F/news')).toBeNull();
});

test('a queue is bound, published to and read, and loses nothing without a yes', async ({ ui, page, broker }) => {
  const channel = await broker.channel();
  await channel.assertQueue('jobs');
  const depth = async () => (await channel.checkQueue('jobs')).messageCount;
  channel.sendToQueue('jobs', Buffer.from('first'), { headers: { try: 1 }, contentType: 'text/plain' });
  await channel.waitForConfirms();
  await ui.open('queues/%2F/jobs');
  await ui.press('Bind');
  await ui.submit('Bind', { 'From exchange': 'amq.topic', 'Routing key': '#' });
  await expect(ui.panel('Bindings').locator('tbody tr')).toHaveText([/\(default\)/, /amq\.topic#/]);
  await ui.press('Publish');
  await ui.fill({ Payload: '/wD+', 'The payload is Base64': true });
  await ui.press('Publish', ui.dialog);
  await expect(ui.tile('Ready')).toHaveText('2');
  await page.keyboard.press('Escape');

  await ui.press('Get messages');
  await ui.submit('Get', { 'How many': '5' });
  await expect(page.getByRole('article')).toHaveText([/text\/plain.*try: 1.*first/, /3 BBase64.*\/wD\+/]);
  expect(await depth()).toBe(2);

  await ui.press('Get messages');
  await ui.fill({ Afterwards: 'Remove them' });
  await ui.press('Get', ui.dialog);
  await expect(ui.dialog).toContainText('for good');
  expect(await depth()).toBe(2);
  await ui.submit('Get and remove');
  await expect(page.getByRole('article')).toHaveText([/redelivered.*first/]);

  for (const action of ['Purge', 'Delete']) {
    await ui.press(action);
    await expect(ui.button('Cancel')).toBeFocused();
    await page.keyboard.press('Enter');
    await expect(ui.button(action)).toBeFocused();
  }
  await ui.press('Delete');
  await ui.fill({ 'Only if it is empty': true });
  await ui.refused('Delete queue', 'not empty');
  await ui.press('Cancel');
  expect(await depth()).toBe(1);

  await ui.press('Purge');
  await ui.submit('Purge queue');
  expect(await depth()).toBe(0);
  await ui.press('Delete');
  await ui.submit('Delete queue');
  await expect(page.getByRole('main')).toContainText('No queues yet');
});

test('dead letters are peeked at, redriven and deleted, and their queue is altered', async ({ ui, page, broker }) => {
  const channel = await broker.channel();
  await channel.assertQueue('dead', { maxLength: 10 });
  await channel.assertQueue('jobs');
  for (const body of ['mend', 'junk', 'keep']) channel.sendToQueue('dead', Buffer.from(body), { headers: { body } });
  await channel.waitForConfirms();
  await ui.open('queues/%2F/dead');
  await ui.press('Redrive');
  await ui.fill({ 'Body contains': 'mend' });
  await ui.refused('Count', 'no x-death header');
  await ui.fill({ 'To queue': 'jobs' });
  await ui.asked('Count', '1 message to jobs');
  await ui.submit('Redrive');
  expect((await channel.get('jobs')).content.toString()).toBe('mend');

  await ui.press('Delete messages');
  await ui.addEntry('header', 'body', 'junk');
  await ui.press('Count', ui.dialog);
  await expect(page.getByRole('dialog', { name: 'Delete messages?' })).toContainText('1 message will leave');
  await ui.submit('Delete messages');
  await ui.press('Peek');
  await ui.submit('Peek');
  await expect(page.getByRole('article')).toHaveText([/Arrived.*keep/]);

  await ui.press('Alter');
  await ui.submit('Alter', { Value: '20' });
  await expect(ui.panel('Details')).toContainText('x-max-length: 20');
});

test('a queue shows its pending dead letters and what it has dropped', async ({ ui, page, broker }) => {
  const channel = await broker.channel();
  const kept = { 'x-queue-type': 'quorum', 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' };
  await channel.assertQueue('jobs', { deadLetterExchange: 'missing', messageTtl: 0, maxLength: 1, arguments: kept });
  for (const body of ['stuck', 'refused']) channel.sendToQueue('jobs', Buffer.from(body));
  await expect(channel.waitForConfirms()).rejects.toThrow();
  await ui.open('queues/%2F/jobs');
  await expect(ui.tile('Pending dead letters')).toHaveText('1');
  await expect(ui.panel('Details')).toContainText('refused: 1');
  await ui.press('Peek');
  await ui.submit('Peek');
  await expect(page.getByRole('article')).toHaveText([/Pending dead letter.*expired.*stuck/]);
});
