// Some of the npm servers listen on every interface, and have no option not to.
// This is below `listen`, since giving that a host makes it asynchronous, which they do not expect.
const { Server } = require("node:net");
const bind = Server.prototype._listen2;
if (typeof bind !== "function") throw new Error("This version of Node cannot be held to loopback.");

Server.prototype._listen2 = function (address, port, family, ...rest) {
  const isEveryInterface = port >= 0 && (!address || address === "::" || address === "0.0.0.0");
  return isEveryInterface ? bind.call(this, "127.0.0.1", port, 4, ...rest) : bind.call(this, address, port, family, ...rest);
};
