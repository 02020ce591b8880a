// Figures and verdicts are the broker's own, and come with help.

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from './support/fixtures.js';

test('a policy shows what it covers and what outranks it, and Alter says when one overrides it', async ({
  ui,
  broker,
}) => {
  const channel = await broker.fill('j1', []);
  for (const name of ['j2', 'J3']) await channel.assertQueue(name);
  await channel.assertQueue('j4', { arguments: { 'x-queue-type': 'stream' } });
  await broker.api('PUT', 'policies/%2F/low', { pattern: '^j', definition: { 'max-length': 5 } });
  await broker.api('PUT', 'policies/%2F/high', { pattern: '2', priority: 1, definition: { 'max-length': 9 } });
  await ui.open('policies/%2F/low');
  await expect(ui.rows).toHaveText([/j1.*applies/, /j2.*outranked by high/, /j4.*does not take max-length/]);
  await ui.open('queues/%2F/j1');
  await ui.press('Alter');
  await ui.addEntry('argument', 'x-max-length', '50');
  await ui.submit('Alter');
  await expect(ui.toasts.locator('.warning')).toContainText('by the policy low, x-max-length is 5');
  await ui.open('queues/%2F/j4');
  await expect(ui.page.locator('.page-header button')).toHaveText(['Peek', 'Publish', 'Alter', 'Delete']);
});

test('a redrive promises only what fits, and is no success if that fails', async ({ ui, broker }) => {
  await broker.fill('dead', ['a', 'b', 'c']);
  const jobs = await broker.fill('jobs', ['x'], { maxLength: 2 });
  await ui.open('queues/%2F/dead');
  await ui.press('Redrive');
  await ui.asked('Count', /1 message to jobs\. 2 messages not moved: .* is full/, { 'To queue': 'jobs' });
  await jobs.put(['y']);
  await ui.submit('Redrive');
  await expect(ui.toasts.locator('.warning')).toContainText('Nothing was moved. 3 messages not moved');
});

test('large integers keep their digits', async ({ ui, page, broker }) => {
  const large = '1234567890123456789';
  await broker.fill('jobs', []);
  await ui.open('queues/%2F/jobs');
  for (const [key, value] of [
    ['x-max-length-bytes', large],
    ['x-max-length', '5'],
  ]) {
    await ui.press('Alter');
    await ui.addEntry('argument', key, value);
    await ui.submit('Alter');
  }
  await expect(ui.panel('Details')).toContainText(`x-max-length-bytes: ${large}x-max-length: 5`);
  await ui.press('Publish');
  await ui.addEntry('header', 'id', large);
  await ui.fill({ Kind: 'number' });
  await ui.refused('Publish', '1 message published');
  await ui.press('Close', ui.dialog);
  await ui.press('Peek');
  await ui.submit('Peek');
  await expect(page.getByRole('article')).toContainText(`id: ${large}`);
});

test('a review names what it replaces, and notices a file that was edited since', async ({ ui, page, broker }) => {
  const file = join(broker.folder, 'd.json');
  await writeFile(file, '{');
  await ui.open('definitions');
  await page.getByLabel('Definitions file').setInputFiles(file);
  await ui.press('Review');
  await expect(ui.panel('Import')).toContainText('nothing was imported');
  await writeFile(
    file,
    JSON.stringify({ permissions: [{ user: 'guest', vhost: '/', configure: '.*', write: '^a', read: '.*' }] }),
  );
  await ui.press('Review');
  await expect(ui.panel('Import')).toContainText('d.json has changed or gone since you chose it');
  await page.getByLabel('Definitions file').setInputFiles(file);
  await ui.press('Review');
  await expect(ui.dialog).toContainText(`update permissions of 'guest' in vhost '/': write from ".*" to "^a"`);
});

test('mistakes in a declaration are explained, and can be taken back', async ({ ui, page, broker }) => {
  await broker.fill('dead', []);
  await ui.open('queues');
  await ui.press('Declare queue');
  await ui.fill({ Name: 'dead ', 'Dead-letter queue': 'dead' });
  await ui.addEntry('argument', 'x-overflow', 'spill');
  await ui.refused('Declare', 'it must be drop-head');
  await ui.fill({ Key: 'x-max-length', Value: '-1' });
  await ui.refused('Declare', 'cannot be negative');
  await ui.fill({ Key: 'x-max-lenght' });
  await expect(ui.dialog).toContainText('Did you mean x-max-length?');
  await ui.submit('Declare');
  await expect(ui.title).toHaveText('dead␣');
  await expect(ui.panel('Details')).toContainText('Without effectx-max-lenght');
  await ui.press('Alter');
  await page.getByRole('button', { name: 'Remove argument' }).last().click();
  await ui.submit('Alter');
  const route = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead', 'x-queue-type': 'classic' };
  expect((await broker.get('queues/%2F/dead%20')).arguments).toEqual(route);
});

test('peeked dead letters tell their story, are mended one by one, and leave the panel', async ({
  ui,
  page,
  broker,
}) => {
  await broker.fill('dead', []);
  const route = { deadLetterExchange: '', deadLetterRoutingKey: 'dead' };
  const jobs = await broker.fill('jobs', ['bad 1', 'bad 2', 'bad 3', 'other'], route);
  for (let count = 0; count < 4; count++) jobs.reject(await jobs.get('jobs'), false);
  await ui.open('queues/%2F/dead');
  await expect(ui.tile('Ready')).toHaveText('4');
  await ui.press('Peek');
  await ui.submit('Peek', { 'Body contains': 'bad' });
  const cards = page.getByRole('article');
  await expect(cards.first()).toContainText(/Rejected by a consumer of jobs at \d\d\/\d\d\/\d{4}, \d\d:/);
  await ui.press('Redrive', cards.nth(1));
  await ui.asked('Count', '1 message to jobs');
  await ui.submit('Redrive');
  await expect(cards.locator('pre')).toHaveText(['bad 1', 'bad 3']);
  await ui.press('Delete', cards.nth(1));
  await ui.submit('Delete messages');
  await expect(cards.locator('pre')).toHaveText(['bad 1']);
  await ui.press('Delete messages');
  await expect(page.getByLabel('Body contains')).toHaveValue('bad');
  await ui.asked('Count', '1 message will leave');
  await ui.submit('Delete messages');
  await expect(cards).toHaveCount(0);
  expect((await jobs.get('jobs')).content.toString()).toBe('bad 2');
});
