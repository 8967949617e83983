// An OAuth2 provider, and at /orders a service that takes only its tokens: PORT SECRET.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, secret] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "relay one", client_secret: secret, grant_types: ["client_credentials"], redirect_uris: [], response_types: [] }],
  features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
  scopes: ["orders"],
  ttl: { ClientCredentials: 600 },
});
const provide = provider.callback();

createServer(async (request, response) => {
  if (request.url !== "/orders") return provide(request, response);
  const token = await provider.ClientCredentials.find(request.headers.authorization?.replace("Bearer ", "") ?? "");
  request.resume().on("end", () => response.writeHead(token?.scope === "orders" ? 202 : 401).end());
}).listen(port, "127.0.0.1");
