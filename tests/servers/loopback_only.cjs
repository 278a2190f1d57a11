// Preloaded into Node servers that have no option for their host and would take every interface.
// Passing a host to listen() would make it asynchronous, and some read their port straight after.
const { Server } = require("node:net");
const bind = Server.prototype._listen2;

Server.prototype._listen2 = function (address, port, family, ...rest) {
  return bind.call(this, address ?? "127.0.0.1", port, address ? family : 4, ...rest);
};
