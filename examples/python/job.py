"""Runs one job in a container: it sends an input, runs a command, and fetches the results.

    python job.py job-7 words.txt results sh -c 'sort /inputs/words.txt >/outputs/sorted.txt'

It finds the hub and its key as the sluice command does.
"""

import sys

from sluice import Client, Exit, SluiceError


def run(sandbox: str, source: str, results: str, args: list[str]) -> int:
    """Return the command's exit code."""
    exit_code = 0
    with Client() as client:
        box = client.sandbox(sandbox)
        box.upload(source, "/inputs/")
        box.mkdir("/outputs")

        # Ctrl-C cancels the work that is under way, and so ends the command.
        for piece in box.exec_stream(args, timeout=600):
            if isinstance(piece, Exit):
                exit_code = piece.code
            else:
                stream = sys.stdout if piece.stream == "stdout" else sys.stderr
                stream.buffer.write(piece.data)
                stream.flush()

        # A command that failed may still have left a log worth having.
        receipt = box.download("/outputs", results)
    for skip in receipt.skipped:
        print(f"skipped {skip.path!r}: {skip.reason}", file=sys.stderr)
    print(f"exit code {exit_code}; files collected: {receipt.files}")
    return exit_code


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit("usage: job.py SANDBOX INPUT RESULTS COMMAND...")
    try:
        sys.exit(run(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:]))
    except SluiceError as error:
        sys.exit(str(error))
