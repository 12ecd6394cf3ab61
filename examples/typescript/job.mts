// Runs one job in a container: it sends an input, runs a command, and fetches the results.
//
//     node job.mts job-7 words.txt results sh -c 'sort /inputs/words.txt >/outputs/sorted.txt'
//
// It finds the hub and its key as the sluice command does. Before Node 22.18, compile it with tsc first.
import { Client, SluiceError } from "sluice";

/** Returns the command's exit code. */
async function run(sandbox: string, source: string, results: string, args: string[], signal: AbortSignal) {
  const box = new Client().sandbox(sandbox);
  await box.upload(source, "/inputs/", { signal });
  await box.mkdir("/outputs", { signal });

  let exitCode = 0;
  for await (const piece of box.execStream(args, { timeoutMs: 600_000, signal })) {
    if (piece.type === "exit") {
      exitCode = piece.code;
    } else {
      process[piece.type].write(piece.data);
    }
  }

  // A command that failed may still have left a log worth having.
  const receipt = await box.download("/outputs", results, { signal });
  for (const skip of receipt.skipped) {
    console.error(`skipped ${JSON.stringify(skip.path)}: ${skip.reason}`);
  }
  console.log(`exit code ${exitCode}; files collected: ${receipt.files}`);
  return exitCode;
}

const [sandbox, source, results, ...args] = process.argv.slice(2);
if (!sandbox || !source || !results || args.length === 0) {
  console.error("usage: job.mts SANDBOX INPUT RESULTS COMMAND...");
  process.exit(1);
}

// Ctrl-C cancels the work that is under way, and so ends the command.
const interrupt = new AbortController();
process.once("SIGINT", () => {
  interrupt.abort();
});

try {
  process.exitCode = await run(sandbox, source, results, args, interrupt.signal);
} catch (error) {
  if (!(error instanceof SluiceError || interrupt.signal.aborted)) {
    throw error;
  }
  console.error(String(error));
  process.exitCode = 1;
}
