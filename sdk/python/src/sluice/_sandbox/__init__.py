"""The calls on one sandbox. Each module of this package has one group of them."""

from .copying import CopyingCalls
from .editing import EditingCalls
from .running import RunningCalls
from .tickets import TicketCalls


class AsyncSandbox(EditingCalls, RunningCalls, CopyingCalls, TicketCalls):
    """A sandbox, from `AsyncClient.sandbox`. It has the methods of Sandbox, and its rules for paths and patterns."""
