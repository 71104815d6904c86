// For each number on stdin, keeps 1,000 more streams, and leaves that many dead buffers behind.
"use strict";
const readline = require("node:readline");

const streams = [];

function makeGarbage(count) {
  for (let turn = 0; turn < count; turn++) Buffer.alloc(16384, 1);
}

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  // The streams take blocks that buffers have had, and the next buffers take the others.
  for (let batch = 0; batch < 20; batch++) {
    makeGarbage(400);
    gc();
    gc();
    for (let turn = 0; turn < 50; turn++) streams.push(new ReadableStream());
  }
  makeGarbage(Number(line));
  console.log("done");
});
console.log("ready");
