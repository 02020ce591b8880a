// A real OpenID provider on loopback, over HTTPS. Any password will do, and a user's name is also their tag.

import { execFile } from 'node:child_process';
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import OidcProvider from 'oidc-provider';

const SELF_SIGNED = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost';
const NAMES = '-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE';
const RESOURCE = 'urn:broker';
const SCOPES = 'mq.configure:*/* mq.write:*/*/* mq.read:*/*/*';
const HOUR = 3600;

export class Provider {
  /** In seconds. */
  tokenLife = HOUR;
  givesRefreshTokens = true;
  /** @type {string[]} Every token that it has handed out. */
  issued = [];
  refreshes = 0;
  revocations = 0;

  static async start() {
    const provider = new Provider();
    const cwd = (provider.folder = await mkdtemp(join(tmpdir(), 'leveret-')));
    await promisify(execFile)('openssl', `${SELF_SIGNED} ${NAMES} -out cert.pem -keyout key.pem`.split(' '), { cwd });
    const [cert, key] = await Promise.all(['cert.pem', 'key.pem'].map((name) => readFile(join(cwd, name))));
    provider.server = createServer({ cert, key });
    await once(provider.server.listen(0, '127.0.0.1'), 'listening');
    // Another site than the broker's, which is 127.0.0.1.
    provider.issuer = `https://localhost:${provider.server.address().port}`;
    return provider;
  }

  async stop() {
    this.server.close().closeAllConnections();
    await rm(this.folder, { recursive: true, force: true });
  }

  /** @param {string} [secret] */
  settings(secret) {
    return `
      auth.backends = ['oauth2', 'internal']
      [auth.oauth2.mq]
      issuer = '${this.issuer}'
      ca = '${this.folder}/cert.pem'
      additional_scopes_keys = ['roles']
      console.client_id = 'console'
      console.scopes = 'openid ${SCOPES}'
      ${secret ? `console.client_secret = '${secret}'` : ''}
    `;
  }

  /**
   * Begins to answer, now that the console's address is known.
   * @param {string} consoleUrl
   * @param {string} [secret]
   */
  register(consoleUrl, secret) {
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    const forConsole = {
      client_id: 'console',
      client_secret: secret,
      token_endpoint_auth_method: secret ? 'client_secret_post' : 'none',
      grant_types: ['authorization_code', 'refresh_token'],
      redirect_uris: [`${consoleUrl}js/oidc-oauth/login-callback.html`],
      post_logout_redirect_uris: [consoleUrl],
    };
    const forService = { client_id: 'till', client_secret: 'till', grant_types: ['client_credentials'] };
    const page = (context, body) => void (context.body = `<!doctype html>${body}`);
    const oidc = new OidcProvider(this.issuer, {
      clients: [forConsole, { ...forService, redirect_uris: [], response_types: [] }],
      jwks: { keys: [privateKey.export({ format: 'jwk' })] },
      cookies: { keys: ['only for tests'] },
      pkce: { required: () => true },
      ttl: {
        ...Object.fromEntries(['Grant', 'IdToken', 'Interaction', 'RefreshToken', 'Session'].map((of) => [of, HOUR])),
        AccessToken: () => this.tokenLife,
        ClientCredentials: () => this.tokenLife,
      },
      findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
      extraTokenClaims: (_, { accountId }) => ({ roles: [`mq.tag:${accountId}`] }),
      issueRefreshToken: () => this.givesRefreshTokens,
      rotateRefreshToken: true,
      features: {
        clientCredentials: { enabled: true },
        revocation: { enabled: true },
        // Its own pages would fetch a font from elsewhere.
        devInteractions: { enabled: false },
        rpInitiatedLogout: {
          logoutSource: (context, form) =>
            page(context, `${form}<button form="op.logoutForm" name="logout" value="yes">Sign out</button>`),
        },
        resourceIndicators: {
          defaultResource: () => RESOURCE,
          useGrantedResource: () => true,
          getResourceServerInfo: () => ({ audience: 'mq', scope: SCOPES, accessTokenFormat: 'jwt' }),
        },
      },
      renderError: (context, { error }) => page(context, error),
    });
    oidc.on('grant.success', ({ body, oidc: { params } }) => {
      this.issued.push(...[body.access_token, body.id_token, body.refresh_token].filter(Boolean));
      if (params.grant_type === 'refresh_token') this.refreshes++;
    });
    oidc.on('refresh_token.destroyed', () => this.revocations++);
    const others = oidc.callback();
    this.server.on('request', (request, response) =>
      request.url.startsWith('/interaction/') ? interact(oidc, request, response) : others(request, response),
    );
  }

  /**
   * A token for a program, by the client credentials grant.
   * @param {import('@playwright/test').APIRequestContext} request
   * @param {string} scope
   */
  async serviceToken(request, scope) {
    const headers = { Authorization: `Basic ${btoa('till:till')}` };
    const reply = await request.post(`${this.issuer}/token`, {
      headers,
      form: { grant_type: 'client_credentials', scope },
    });
    return (await reply.json()).access_token;
  }
}

/**
 * The page on which a user says who they are.
 * @param {OidcProvider} oidc
 * @param {import('node:http').IncomingMessage} request
 * @param {import('node:http').ServerResponse} response
 */
async function interact(oidc, request, response) {
  if (request.method === 'GET') {
    const buttons = '<button>Sign in</button><button name="cancel">Cancel</button>';
    const form = `<form method="post"><input name="account" aria-label="Account">${buttons}</form>`;
    return response.setHeader('Content-Type', 'text/html').end(form);
  }
  const form = new URLSearchParams(await text(request));
  if (form.has('cancel')) return oidc.interactionFinished(request, response, { error: 'access_denied' });
  const accountId = form.get('account');
  const grant = new oidc.Grant({ accountId, clientId: 'console' });
  grant.addOIDCScope('openid');
  grant.addResourceScope(RESOURCE, SCOPES);
  return oidc.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}
