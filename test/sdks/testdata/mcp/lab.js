// This file connects the tests to the lab that test/sdks/lab_test.go describes.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

export async function lab(route, request = {}) {
  const reply = await fetch(process.env.SLUICE_LAB + route, { method: "POST", body: JSON.stringify(request) });
  const body = await reply.text();
  assert.ok(reply.ok, body);
  return JSON.parse(body);
}

// Starts a server. Once the client has listed the tools, it holds each result to its tool's output schema.
export async function connect(command, args, env = {}) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: { ...process.env, ...env } }));
  const { tools } = await client.listTools();
  return {
    tools,
    pid: client.transport.pid,
    call: (name, args, options) => client.callTool({ name, arguments: args }, undefined, options),
    close: () => client.close(),
  };
}

export function serve(sandbox, env) {
  return connect("sluice", ["mcp", "--sandbox", sandbox], env);
}

export async function eventually(what, holds) {
  const deadline = Date.now() + 30_000;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `timed out waiting until ${what}`);
    await sleep(20);
  }
}
