// An order server that keeps what MODE says after each request: node server.js MODE [SOCKET or PORT]
'use strict';
const { EventEmitter } = require('node:events');
const http = require('node:http');

const [mode, socketPath] = process.argv.slice(2);
const priceFeed = new EventEmitter().setMaxListeners(0);
const receipts = [];
const recent = new Map();
let orders = 0;

class OrderWidget {
  constructor(id) {
    this.rows = Array.from({ length: 20 }, (_, row) => ({ row, label: `order ${id} row ${row}` }));
    this.onPrice = () => this.rows.length;
    priceFeed.on('price', this.onPrice);
  }
}

function handle(request, response) {
  const widget = new OrderWidget(++orders);
  if (mode !== 'listeners') priceFeed.off('price', widget.onPrice);
  if (mode === 'buffers') receipts.push(Buffer.alloc(64 << 10, 1));
  if (mode === 'step' && orders === 175) receipts.push(Buffer.alloc(256 << 10, 1));
  if (mode === 'native') process.env.TRACE = `${orders}`.padEnd(40 << 10, '.');
  if (mode === 'cache') {
    recent.set(orders, Buffer.alloc(64 << 10, 1));
    recent.delete(orders - 120);
  }
  if (mode === 'timeouts') {
    const body = Buffer.alloc(64 << 10, 1);
    setTimeout(() => body.length, 4000);
  }
  if (mode === 'crash' && orders === 70) throw new Error('the order book is corrupt');
  if (mode === 'quits' && orders === 70) process.exit(0);
  response.end(JSON.stringify(widget.rows));
}

const server = http.createServer(handle).listen(socketPath ?? { host: '127.0.0.1', port: 0 }, () => {
  console.log(server.address().port ?? 'ready');
});
