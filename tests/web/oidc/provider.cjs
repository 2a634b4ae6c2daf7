// Usage: node provider.cjs PORT PEOPLE_FILE. The `oidc-provider` package on loopback, with one issuer for each realm.
// Its own sign-in pages load a font from the internet, so these are ours. It fetches nothing.

const { generateKeyPairSync, randomUUID } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");
const { pathToFileURL } = require("node:url");

const [port, peopleFile] = process.argv.slice(2);
const claimsOf = (id) => JSON.parse(readFileSync(peopleFile))[id];
const newKey = () => ({
  ...generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" }),
  kid: randomUUID(),
});

// A native client may come back to any port of the loopback address.
const client = {
  application_type: "native",
  redirect_uris: ["http://127.0.0.1", "http://127.0.0.1/team", "https://agents.example/team"].map((url) => `${url}/auth/callback`),
};

const settings = (realm, keys) => ({
  clients: [
    { ...client, client_id: "page", client_secret: "s".repeat(32), token_endpoint_auth_method: "client_secret_basic" },
    { ...client, client_id: "public", token_endpoint_auth_method: "none" },
  ],
  jwks: { keys },
  cookies: { keys: ["for-tests"], long: { path: `/${realm}` } },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["roles", "org"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...claimsOf(sub), sub }) }),
  extraTokenClaims: (_, token) => claimsOf(token.accountId),
  interactions: { url: (_, { uid }) => `/${realm}/interaction/${uid}` },
  ttl: { AccessToken: (_, token) => token.resourceServer?.accessTokenTTL ?? 600 },
  fetch: () => Promise.reject(new Error("This provider contacts nothing.")),
  renderError: (context, error) => (context.body = error),
  features: {
    devInteractions: { enabled: false },
    rpInitiatedLogout: { enabled: false },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo(_, resource) {
        const [, audience, seconds] = resource.split(":"); // urn:AUDIENCE:SECONDS
        return { scope: "api", audience, accessTokenTTL: Number(seconds), accessTokenFormat: "jwt" };
      },
    },
  },
});

async function interact(provider, request, response) {
  const { prompt, params, session } = await provider.interactionDetails(request, response);
  if (prompt.name === "login" && request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><label>Account <input name="account"></label><button>Go on</button></form>');
  }
  const accountId = prompt.name === "login" ? new URLSearchParams(await text(request)).get("account") : session.accountId;
  if (!claimsOf(accountId)) return provider.interactionFinished(request, response, { error: "access_denied" });
  if (prompt.name === "login") return provider.interactionFinished(request, response, { login: { accountId } });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, "api");
  return provider.interactionFinished(request, response, { consent: { grantId: await grant.save() } });
}

import(pathToFileURL(require.resolve("oidc-provider"))).then(({ Provider }) => {
  const realms = new Map();
  const first = newKey(); // which all realms begin with, so that only a token's issuer tells them apart
  const open = (name, key) => {
    const provider = new Provider(`http://localhost:${port}/${name}`, settings(name, [key]));
    return realms.set(name, { provider, handle: provider.callback(), down: false }).get(name);
  };
  createServer((request, response) => {
    const [, name, rest] = request.url.match(/^\/([^/]*)(.*)/);
    if (!/^[\w-]+$/.test(name)) return response.writeHead(404).end();
    const realm = realms.get(name) ?? open(name, first);
    if (rest === "/test/rotate") open(name, newKey());
    if (rest === "/test/toggle") realm.down = !realm.down;
    if (rest.startsWith("/test/")) return response.end();
    if (realm.down) return request.socket.destroy();
    if (rest.startsWith("/interaction/")) {
      return interact(realm.provider, request, response).catch((error) => response.writeHead(500).end(String(error)));
    }
    Object.assign(request, { originalUrl: request.url, url: rest });
    realm.handle(request, response);
  }).listen(port, "127.0.0.1");
});
