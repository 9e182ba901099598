// A server on the TypeScript SDK whose tool asks in the usual way, which puts the question on the session's GET stream.

const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const sessions = new Map();
const requestedSchema = { type: "object", properties: { slot: { type: "string" } } };
const said = (text) => ({ content: [{ type: "text", text }] });

async function newSession() {
  const mcp = new McpServer({ name: "asker", version: "1" });
  const book = (timeout) => async () => {
    const answer = await mcp.server.elicitInput({ message: "Which slot?", requestedSchema }, { timeout });
    return said(`booked ${answer.content.slot}`);
  };
  const pause = () => new Promise((resolve) => setTimeout(resolve, 1000));
  mcp.registerTool("book_slot", {}, book(60000));
  mcp.registerTool("book_in_a_hurry", {}, () => book(1000)().catch(book(60000)));
  mcp.registerTool("book_later", {}, () => pause().then(book(60000)).finally(() => console.log("ended")));
  mcp.registerTool("add_slowly", {}, () => pause().then(() => said("added")));
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await mcp.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
  await transport.handleRequest(request, response);
}).listen(Number(process.argv[2]), "127.0.0.1");
