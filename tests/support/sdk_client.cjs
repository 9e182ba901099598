// A client on the TypeScript SDK. Arguments: the address, then the tools to call.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main(url, ...names) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const results = [];
  for (const name of names) results.push((await client.callTool({ name, arguments: { a: 1 } })).structuredContent);
  await client.close();
  console.log(JSON.stringify({ tools, results }));
}

main(...process.argv.slice(2));
