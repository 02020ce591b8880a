// Gives each test a broker and a console of its own. Any test fails if its page throws, breaks the content security
// policy or asks another host for anything.

import { test as base, expect } from '@playwright/test';
import { Broker } from './broker.js';

/** The console, in the words of its user. */
class Console {
  constructor(page, broker) {
    this.page = page;
    this.url = broker.url;
    this.dialog = page.getByRole('dialog').last();
    this.title = page.getByRole('heading', { level: 1 });
    this.toasts = page.locator('.toasts');
    this.rows = page.locator('tbody tr');
  }

  /** Follows a link, and logs in if asked to. */
  async open(address = '', user = 'guest') {
    await this.page.goto(`${this.url}/#/${address}`);
    await expect(this.title).toBeVisible();
    if (await this.page.getByLabel('Username').isVisible()) await this.logIn(user, user);
    await expect(this.page.getByRole('navigation', { includeHidden: true })).toBeAttached();
  }

  async logIn(name, password) {
    await this.page.getByLabel('Username').fill(name);
    await this.page.getByLabel('Password').fill(password);
    await this.press('Log in');
  }

  button(name, within = this.page) {
    return within.getByRole('button', { name, exact: true });
  }

  press(name, within) {
    return this.button(name, within).click();
  }

  panel(name) {
    return this.page.getByRole('region', { name, exact: true });
  }

  row(text, within = this.page) {
    return within.locator('tbody tr').filter({ hasText: text });
  }

  tile(label) {
    return this.page.locator('.tile', { has: this.page.getByText(label, { exact: true }) }).locator('strong');
  }

  /** Sets the fields of the open dialog, by their labels. */
  async fill(values) {
    for (const [label, value] of Object.entries(values)) {
      const field = this.dialog.getByLabel(label, { exact: true }).last();
      if (typeof value === 'boolean') await field.setChecked(value);
      else if (await field.evaluate((element) => element.tagName === 'SELECT')) await field.selectOption(value);
      else await field.fill(value);
    }
  }

  async addEntry(noun, Key, Value) {
    await this.press(`Add ${noun}`, this.dialog);
    await this.fill({ Key, Value });
  }

  /** Submits the open dialog, and waits for it to succeed. */
  async submit(action, values = {}) {
    await this.fill(values);
    await this.press(action, this.dialog);
    await expect(this.page.getByRole('dialog')).toHaveCount(0);
  }

  /** Submits the open dialog, and waits for the question that follows. */
  async asked(action, question, values = {}) {
    await this.fill(values);
    await this.press(action, this.dialog);
    await expect(this.page.locator('dialog.question')).toContainText(question);
  }

  /** Submits the open dialog, and waits for it to say why not. */
  async refused(action, reason) {
    await this.press(action, this.dialog);
    await expect(this.dialog.getByRole('alert')).toContainText(reason);
  }
}

export const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  broker: async ({}, use) => {
    const broker = await Broker.start();
    await use(broker);
    await broker.stop();
  },

  /** The one place beside the broker that a test may take its page to. */
  otherOrigin: '',

  ui: async ({ page, broker, otherOrigin }, use) => {
    const faults = [];
    page.on('pageerror', (error) => faults.push(error.stack));
    const origins = [broker.url, otherOrigin];
    page.on('request', (request) => origins.includes(new URL(request.url()).origin) || faults.push(request.url()));
    await page.exposeFunction('reportViolation', (directive) => faults.push(`violated ${directive}`));
    await page.addInitScript(() =>
      addEventListener('securitypolicyviolation', (event) => window.reportViolation(event.violatedDirective)),
    );
    await use(new Console(page, broker));
    expect(faults).toEqual([]);
  },
});

/** A rate above zero, as the console writes it. */
export const FLOWING = /[1-9][\d.,]*\/s/;

export { expect };
