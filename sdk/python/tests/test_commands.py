import asyncio
import signal
from datetime import timedelta

import pytest
from lab import MIB, ODD_NAMES, eventually, random_bytes

import sluice


def test_a_command_gives_its_output_and_exit_code(container):
    script = 'printf "%s|" "$@" "$V"; printf "\\377\\0" >&2; exit 3'
    result = container.exec(["sh", "-c", script, "sh", *ODD_NAMES, ""], env={"V": "a=b c"}, stdin=b"")
    assert result.stdout.decode().split("|") == [*ODD_NAMES, "", "a=b c", ""]
    assert (result.stderr, result.exit_code) == (b"\xff\0", 3)


def test_a_command_starts_in_the_sandboxs_own_directory(connect, client, container):
    container.mkdir("/home/job/sub")
    assert container.exec(["pwd"]).stdout == b"/home/job\n"
    assert container.exec(["pwd"], workdir="sub").stdout == b"/home/job/sub\n"
    assert container.exec(["sh", "-c", "pwd; id -u"], workdir="/tmp", user="app").stdout == b"/tmp\n1234\n"
    only_exec = connect(key=client.create_key(["exec"]).secret).sandbox(container.name)
    assert only_exec.exec(["pwd"]).stdout == b"/home/job\n"


def test_input_of_any_size_is_passed_on(container):
    lines = sorted(random_bytes(16, seed).hex() + "\n" for seed in range(100_000))
    assert container.exec(["sort"], stdin=(line.encode() for line in reversed(lines))).stdout.decode() == "".join(lines)
    assert container.exec(["cat"], stdin="grüße").stdout.decode() == "grüße"
    assert container.exec(["head", "-c", "3"], stdin=bytes(20 * MIB)).stdout == bytes(3)


@pytest.mark.parametrize("stdin", [None, b"input"])
def test_output_streams_and_leaving_ends_the_command(container, stdin):
    pieces = container.exec_stream(["sh", "-c", "echo $$; sleep 600"], stdin=stdin)
    pid = int(next(pieces).data)
    pieces.close()
    eventually(lambda: container.exec(["test", "-e", f"/proc/{pid}/exe"]).exit_code == 1)


def test_a_timeout_ends_a_command(container):
    assert container.exec(["sleep", "600"], timeout=timedelta(milliseconds=100)).exit.cause == "timeout"


def test_commands_that_cannot_be_meant_are_refused(container, box, fails):
    with fails("invalid_request", '"sh", "-c"'):
        container.exec("ls -l")
    with fails("invalid_request", "duration"):
        container.exec(["true"], timeout=0)
    with fails("invalid_request", "Unicode"):
        container.exec(["echo", "\udce9"])
    with fails("invalid_request", '"="'):
        container.exec(["true"], env={"A=B": "C"})
    with fails("unsupported"):
        box.exec(["true"])
    with fails("not_found", "nowhere"):
        container.exec(["true"], workdir="/nowhere")
    assert container.exec(["no-such-program"]).exit.cause == "not_started"


def test_a_process_takes_input_and_signals(client, container, fails):
    process = container.start(
        ["sh", "-c", "trap 'echo bye; exit 7' HUP; read a; echo got $a; sleep 600 >&- 2>&- & wait"], interactive=True
    )
    process.write("text\n")
    pieces = process.output()
    first = next(pieces)
    assert first == sluice.Output("stdout", b"got text\n", 9)
    assert process.id in [receipt.id for receipt in container.commands()]
    with fails("timeout", "It goes on"):
        process.wait(timedelta(milliseconds=50))
    again = client.process(process.id)
    again.signal(signal.SIGHUP)
    assert again.wait().code == 7
    assert [piece.data for piece in pieces] == [piece.data for piece in again.output(offset=first.offset)] == [b"bye\n"]
    with fails("not_running"):
        process.write("late")


def test_dropped_output_is_a_gap(container):
    process = container.start(["head", "-c", str(3 * MIB), "/dev/zero"])
    process.wait()
    gap, *rest = process.output(follow=False)
    assert gap.bytes + sum(len(piece.data) for piece in rest) == 3 * MIB


def test_a_block_ends_its_process(client, container):
    with container.start(["sleep", "600"]) as process:
        assert client.receipt(process.id).state == "running"
    assert client.receipt(process.id).state == "canceled"


def test_a_canceled_task_ends_its_command(container_name):
    async def cancel_a_command():
        async with sluice.AsyncClient() as client:
            box = client.sandbox(container_name)
            started = asyncio.Event()

            async def read_output():
                async for _ in box.exec_stream(["sh", "-c", "echo up; sleep 601"]):
                    started.set()

            task = asyncio.create_task(read_output())
            await started.wait()
            ids = [receipt.id async for receipt in box.commands() if "601" in receipt.args[-1]]
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await client.receipt(ids[0])

    assert asyncio.run(cancel_a_command()).state == "canceled"
