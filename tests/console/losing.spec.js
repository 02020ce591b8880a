// A dialog says what will be lost, and does only that.

import { readFile } from 'node:fs/promises';
import { expect, test } from './support/fixtures.js';

const TEN = [...'0123456789'];

test('Alter counts what a limit drops, and sends only what was touched', async ({ ui, broker }) => {
  const jobs = await broker.fill('jobs', TEN, { messageTtl: 600_000, maxLength: 10 });
  const alter = (changes) => broker.api('PATCH', 'queues/%2F/jobs', { arguments: changes });
  await ui.open('queues/%2F/jobs');
  await ui.press('Alter');
  await expect(ui.dialog).toContainText('In milliseconds: this is 10m.');
  await alter({ 'x-max-length': 30 });
  await jobs.put(TEN);
  await ui.addEntry('argument', 'x-expires', '60000');
  await ui.asked('Alter', 'will be deleted with its 20 messages in 1m');
  await ui.press('Cancel', ui.dialog);
  await ui.submit('Alter', { Key: 'x-consumer-timeout' });
  expect(await broker.get('queues/%2F/jobs')).toMatchObject({ messages: 20, arguments: { 'x-max-length': 30 } });

  await ui.press('Alter');
  await ui.addEntry('argument', 'x-max-length-bytes', '3');
  await ui.asked('Alter', 'loses 17 of its 20 messages');
  await jobs.put(['late']);
  await ui.refused('Alter anyway', 'risen from 17 to 21');
  expect(await jobs.depth()).toBe(21);
  await ui.submit('Alter anyway');
  await expect(ui.toasts.locator('.warning')).toContainText('dropped 21 messages');
});

test('a policy asks before it drops messages, and is not brought back once it is deleted', async ({ ui, broker }) => {
  const jobs = await broker.fill('jobs', TEN);
  await broker.api('PUT', 'policies/%2F/cap', { pattern: 'jobs', definition: { 'max-length': 10 } });
  await ui.open('policies/%2F/cap');
  await ui.press('Edit');
  await ui.asked('Save', 'loses 7 of its 10 messages', { Value: '3' });
  await broker.api('DELETE', 'policies/%2F/cap');
  await ui.refused('Save anyway', "no policy 'cap'");
  expect([await broker.get('policies'), await jobs.depth()]).toEqual([[], 10]);
});

test('a purge and a deletion name the messages that wait for their time', async ({ ui, broker }) => {
  const retry = { 'x-delayed-retry-type': 'all', 'x-delayed-retry-min': 600_000 };
  const jobs = await broker.fill('jobs', ['a', 'b', 'c'], { arguments: retry });
  jobs.reject(await jobs.get('jobs'));
  await jobs.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
  await ui.open('queues/%2F/jobs');
  await ui.press('Purge');
  await expect(ui.dialog).toContainText(/will lose 3 messages.*2 ready1 delayed/);
  await ui.open('exchanges/%2F/later');
  await ui.press('Publish');
  await ui.addEntry('header', 'x-delay', '600000');
  await ui.refused('Publish', 'it would reach no queue');
  await ui.press('Close', ui.dialog);
  await ui.press('Delete');
  await expect(ui.dialog).toContainText('will be lost: 1 message');
});

test('Get says where rejected messages go, and hands out a removed one whole', async ({ ui, page, broker }) => {
  const large = 'x'.repeat(60_000);
  const jobs = await broker.fill('jobs', ['bad', large], { deadLetterExchange: 'amq.direct' });
  await ui.open('queues/%2F/jobs');
  await ui.press('Get messages');
  await ui.asked('Get', '1 message will be discarded', { Afterwards: 'Reject them (dead-letter)' });
  await jobs.assertQueue('dead');
  await jobs.bindQueue('dead', 'amq.direct', 'jobs');
  await ui.refused('Get and reject', 'this has changed');
  await expect(ui.dialog).toContainText('1 message will go to dead.');
  await ui.submit('Get and reject');
  await ui.press('Get messages');
  await ui.asked('Get', 'for good', { Afterwards: 'Remove them' });
  await expect(ui.dialog).toContainText('until you get or peek again');
  await ui.submit('Get and remove');
  const [download] = await Promise.all([page.waitForEvent('download'), ui.press('Download')]);
  expect((await readFile(await download.path(), 'utf8')) === large).toBe(true);
});

test('Delete messages touches none that it has not counted', async ({ ui, broker }) => {
  const jobs = await broker.fill('jobs', ['a', 'b']);
  await ui.open('queues/%2F/jobs');
  await ui.press('Delete messages');
  await ui.asked('Count', '2 messages will leave');
  await jobs.purgeQueue('jobs');
  await jobs.put(['c', 'd']);
  await ui.submit('Delete messages');
  await expect(ui.toasts.locator('.warning')).toContainText('0 messages deleted. 2 of those counted had left');
  expect(await jobs.depth()).toBe(2);
});

test('rights are not replaced, or given up, unseen', async ({ ui, page, broker }) => {
  await broker.addUser('ann', 'management');
  await broker.api('PUT', 'permissions/%2F/ann', { configure: '.*', write: '^ann\\.', read: '.*' });
  await ui.open('users/ann');
  await ui.press('Grant');
  await ui.asked('Save', 'write goes from ^ann\\. to .*');
  await ui.submit('Replace');
  expect(await broker.get('permissions/%2F/ann')).toMatchObject({ write: '.*' });
  await ui.open('users/guest');
  await ui.press('Edit', page.locator('.page-header'));
  await ui.asked('Save', 'no longer be an administrator', { administrator: false });
});

test('a second tap or click does nothing', async ({ ui, page, broker }) => {
  const jobs = await broker.fill('jobs', ['a']);
  await page.setViewportSize({ width: 390, height: 800 });
  await ui.open('queues/%2F/jobs');
  await ui.button('Alter').dblclick();
  await expect(page.locator('dialog')).toHaveCount(1);
  await ui.press('Cancel');
  await ui.press('Publish');
  await ui.button('Publish', ui.dialog).dblclick({ delay: 60 });
  await expect(ui.dialog).toContainText('1 message published');
  await ui.press('Close');

  // Taps the red button as soon as it is there.
  await page.evaluate(() => {
    const tap = () => document.querySelector('.question .primary')?.click();
    new MutationObserver(tap).observe(document.body, { childList: true });
  });
  await ui.press('Delete messages');
  await ui.asked('Count', '2 messages will leave');
  await expect(ui.button('Delete messages', ui.dialog)).toBeEnabled();
  expect(await jobs.depth()).toBe(2);
});

test('a purge that the broker already has cannot be cancelled, and says so', async ({ ui, page, broker }) => {
  await broker.fill('jobs', ['a']);
  await ui.open('queues/%2F/jobs');
  const slow = new Promise((resolve) => page.route('**/contents?*', resolve));
  await ui.press('Purge');
  await ui.refused('Purge queue', 'cannot be called back');
  await expect(ui.button('Cancel')).toBeDisabled();
  await (await slow).continue();
  await expect(ui.toasts).toHaveText('Queue purged.');
});

for (const action of ['Purge', 'Delete']) {
  test(`${action} asks again about a message that arrives after the last count`, async ({ ui, page, broker }) => {
    const jobs = await broker.fill('jobs', ['a']);
    await ui.open('queues/%2F/jobs');
    await page.route(/if-at-most=1$/, async (route) => {
      await jobs.put(['late']);
      await route.continue();
    });
    await ui.press(action);
    await ui.refused(`${action} queue`, 'risen from 1 to 2');
    expect(await jobs.depth()).toBe(2);
    await ui.submit(`${action} queue`);
    await expect(ui.toasts).toHaveText(`Queue ${action.toLowerCase()}d.`);
  });
}

test('a deletion names the auto-delete exchanges that go with it', async ({ ui, broker }) => {
  const jobs = await broker.fill('jobs', ['a']);
  await jobs.assertQueue('other');
  const delayed = { autoDelete: true, arguments: { 'x-delayed-type': 'fanout' } };
  await jobs.assertExchange('later', 'x-delayed-message', delayed);
  for (const name of ['near', 'shared']) await jobs.assertExchange(name, 'fanout', { autoDelete: true });
  await jobs.bindExchange('near', 'later', '');
  await jobs.bindQueue('jobs', 'near', '');
  for (const queue of ['jobs', 'other']) await jobs.bindQueue(queue, 'shared', '');
  jobs.publish('later', '', Buffer.from('b'), { headers: { 'x-delay': 600_000 } });
  await jobs.waitForConfirms();

  await ui.open('exchanges/%2F/near');
  await ui.press('Delete');
  await expect(ui.dialog).toContainText(/later loses its last binding.*will be lost: 1 message/);
  await ui.open('queues/%2F/jobs');
  await ui.press('Unbind', ui.row('near', ui.page.getByRole('region', { name: 'Bindings' })));
  await expect(ui.dialog).toContainText(/near loses.*later loses/);
  await ui.press('Cancel');
  await ui.press('Delete');
  await expect(ui.dialog).toContainText(/near loses.*later loses.*will be lost: 1 message/);
  await expect(ui.dialog).not.toContainText('shared');
  await jobs.deleteQueue('other');
  await ui.refused('Delete queue', 'this has changed');
  await expect(ui.dialog).toContainText('shared loses');
  await ui.submit('Delete queue');
  expect((await broker.get('exchanges')).filter((one) => one.auto_delete)).toEqual([]);
});

test('closing a connection, or deleting its user, counts the queues that go with it', async ({ ui, broker }) => {
  const worker = await broker.fill('passing', ['a', 'b', 'c'], { autoDelete: true });
  await worker.assertQueue('own', { exclusive: true });
  await worker.assertQueue('shared', { autoDelete: true });
  for (const queue of ['passing', 'shared']) await worker.consume(queue, () => {});
  const [{ name }] = await broker.get('connections');
  await (await broker.channel('second')).consume('shared', () => {});

  await ui.open(`connections/${encodeURIComponent(name)}`);
  await ui.page.getByRole('button', { name: /^Close/ }).click();
  await expect(ui.dialog).toContainText('Its auto-delete queue passing will be deleted with 3 messages.');
  await expect(ui.dialog).toContainText('Its exclusive queue own');
  await expect(ui.dialog).not.toContainText('shared');
  await ui.open('users/guest');
  await ui.press('Delete');
  await expect(ui.dialog).toContainText(/queue own.*passing will be deleted with 3 messages.*queue shared/);
  await worker.put(['d']);
  await ui.refused('Delete user', 'risen from 3 to 4');
});

test('a shorter rewind window asks before kept messages go', async ({ ui, broker }) => {
  await broker.api('PUT', 'policies/%2F/keep', { pattern: 'ruled', definition: { 'rewind-window': 3_600_000 } });
  await (await broker.fill('ruled', TEN)).purgeQueue('ruled');
  await (await broker.fill('jobs', TEN, { arguments: { 'x-rewind-window': 3_600_000 } })).purgeQueue('jobs');
  await ui.open('queues/%2F/jobs');
  await ui.press('Alter');
  await ui.asked('Alter', 'jobs loses up to 10 messages that it keeps for a rewind', { Value: '1000' });
  await ui.press('Cancel', ui.dialog);
  await ui.submit('Alter', { Value: '7200000' });
  await ui.open('policies/%2F/keep');
  await ui.press('Delete');
  await expect(ui.dialog).toContainText('ruled loses up to 10 messages');
  await ui.press('Cancel');
  await ui.press('Edit');
  await ui.asked('Save', 'ruled loses up to 10 messages', { Value: '1000' });
});

test('an import drops no more messages than its review has shown', async ({ ui, page, broker }) => {
  const jobs = await broker.fill('jobs', ['a']);
  const policies = [{ vhost: '/', name: 'cap', pattern: 'jobs', definition: { 'max-length': 3 } }];
  const file = { name: 'cap.json', mimeType: 'application/json', buffer: Buffer.from(JSON.stringify({ policies })) };
  await ui.open('definitions');
  await page.getByLabel('Definitions file').setInputFiles(file);
  await ui.press('Review');
  await expect(ui.dialog).toContainText('is sound');
  await jobs.put(TEN);
  await ui.refused('Import', 'the count has changed');
  expect(await jobs.depth()).toBe(11);
  await ui.submit('Import');
  await expect.poll(jobs.depth).toBe(3);
});

test("a vhost's deletion counts the messages that are kept for a rewind", async ({ ui, broker }) => {
  await (await broker.fill('jobs', TEN, { arguments: { 'x-rewind-window': 3_600_000 } })).purgeQueue('jobs');
  await ui.open('vhosts/%2F');
  await ui.press('Delete');
  await expect(ui.dialog).toContainText('1 queue and 0 messages. It also loses 10 messages kept for a rewind.');
});
