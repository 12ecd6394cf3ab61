"""The calls on one sandbox. Each module of this package has one group of them."""

from .copying import CopyingCalls
from .editing import EditingCalls
from .running import RunningCalls
from .tickets import TicketCalls


class AsyncSandbox(EditingCalls, RunningCalls, CopyingCalls, TicketCalls):
    """A sandbox, from `AsyncClient.sandbox`.

    A path in the sandbox starts at its root, and may not hold "..". A symlink in such a path is an error, unless the
    call has `follow_links`; it is then followed inside the sandbox. Patterns have the syntax of a .dockerignore, so
    "*.py" matches only at the top, and "**/*.py" at any depth. Durations are seconds, or a timedelta.
    """
