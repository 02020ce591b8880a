import { readFile } from 'node:fs/promises';
import { expect, test } from './support/fixtures.js';

test('a vhost is added, edited, limited and deleted', async ({ ui, broker }) => {
  await ui.open('vhosts');
  await ui.press('New vhost');
  await ui.fill({ Name: '/' });
  await ui.refused('Save', 'already exists');
  await ui.submit('Save', { Name: 'shop', Description: 'The shop', Tags: 'eu, live', 'Default queue type': 'quorum' });
  await ui.press('Edit', ui.page.locator('.page-header'));
  await ui.submit('Save', { Firehose: true });
  const settings = { description: 'The shop', tags: ['eu', 'live'], default_queue_type: 'quorum', tracing: true };
  expect(await broker.get('vhosts/shop')).toMatchObject(settings);

  await ui.press('Edit limits');
  await ui.submit('Save', { Queues: '0' });
  await expect(ui.panel('Limits')).toContainText('ConnectionsNo limitQueues0');
  await expect(ui.panel('Permissions')).toContainText('guest');

  await ui.press('Delete');
  await ui.fill({ 'Type its name to confirm': 'shoe' });
  await ui.refused('Delete vhost', 'not the name');
  await ui.submit('Delete vhost', { 'Type its name to confirm': 'shop' });
  expect(await broker.get('vhosts/shop')).toBeNull();
});

test('a user is added, granted, limited, edited and deleted', async ({ ui, page, broker }) => {
  await ui.open('users');
  await ui.press('New user');
  await ui.fill({ Name: 'guest', Password: 'secret', 'Repeat it': 'secrte', monitoring: true, 'Other tags': 'ops' });
  await ui.refused('Save', 'differ');
  await ui.fill({ 'Repeat it': 'secret' });
  await ui.refused('Save', 'already exists');
  await ui.submit('Save', { Name: 'app' });

  await ui.press('Grant');
  await ui.fill({ Configure: '(' });
  await ui.refused('Save', '(');
  await ui.submit('Save', { Configure: '', Write: '^app\\.' });
  await ui.press('Edit', ui.panel('Permissions'));
  await ui.submit('Save', { Read: '^jobs$' });
  expect(await broker.get('permissions/%2F/app')).toMatchObject({ configure: '', write: '^app\\.', read: '^jobs$' });
  await ui.press('Add', ui.panel('Topic permissions'));
  await ui.submit('Save', { Exchange: 'amq.topic', Write: '^{username}' });
  await expect(ui.panel('Topic permissions')).toContainText('amq.topic^{username}.*');
  await ui.press('Edit limits');
  await ui.submit('Save', { Channels: '8' });

  await ui.press('Edit', page.locator('.page-header'));
  await ui.submit('Save', { policymaker: true });
  const user = { tags: ['policymaker', 'monitoring', 'ops'], limits: { 'max-channels': 8 } };
  expect(await broker.get('users/app')).toMatchObject(user);
  await broker.ctl('authenticate_user', 'app', 'secret');

  for (const kind of ['Topic permissions', 'Permissions']) {
    await ui.press('Revoke', ui.panel(kind));
    await ui.submit(`Revoke ${kind.toLowerCase()}`);
    await expect(ui.panel(kind).getByRole('table')).toHaveCount(0);
  }
  await ui.press('Delete');
  await ui.submit('Delete user');
  await expect(ui.rows).toHaveText([/guest/]);
});

for (const [list, noun] of [
  ['policies', 'policy'],
  ['operator-policies', 'operator policy'],
]) {
  test(`one of the ${list} is added, applied, edited and deleted`, async ({ ui, page, broker }) => {
    const channel = await broker.channel();
    for (const queue of ['jobs.mail', 'other']) await channel.assertQueue(queue);
    await ui.open(list);
    await ui.press(`New ${noun}`);
    await ui.fill({ Name: 'cap', Pattern: '^jobs\\.', 'Applies to': 'queues', Priority: '2' });
    await ui.addEntry('key', 'max-lenght', '10');
    await ui.refused('Save', 'max-lenght');
    await ui.submit('Save', { Key: 'max-length' });
    await ui.press('Edit');
    await ui.submit('Save', { Value: '20' });
    const policy = { pattern: '^jobs\\.', 'apply-to': 'queues', priority: 2, definition: { 'max-length': 20 } };
    expect(await broker.get(`${list}/%2F/cap`)).toMatchObject(policy);

    await expect(ui.rows).toHaveText([/jobs\.mail.*applies/]);
    await ui.rows.getByRole('link').click();
    await page.getByRole('link', { name: 'cap' }).click();
    await ui.press('Delete');
    await ui.submit(`Delete ${noun}`);
    expect(await broker.get(list)).toEqual([]);
  });
}

test('definitions go down to a file and up again', async ({ ui, page, broker }) => {
  await broker.api('PUT', 'queues/%2F/kept', { durable: true });
  await ui.open('definitions');
  const [download] = await Promise.all([page.waitForEvent('download'), ui.press('Download')]);
  const exported = await readFile(await download.path());
  await broker.api('DELETE', 'queues/%2F/kept');

  async function review(buffer) {
    await page.getByLabel('Definitions file').setInputFiles({ name: 'd.json', mimeType: 'application/json', buffer });
    await ui.press('Review');
  }
  await review(exported.subarray(0, 40));
  await expect(ui.panel('Import')).toContainText('nothing was imported');
  await review(exported);
  await expect(ui.dialog).toContainText(/1 added, 0 updated.*add queue 'kept'/);
  expect(await broker.get('queues/%2F/kept')).toBeNull();
  await ui.submit('Import');
  expect(await broker.get('queues/%2F/kept')).toMatchObject({ durable: true });
});
