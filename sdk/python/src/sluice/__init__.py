"""Move files into and out of untrusted sandboxes, and run commands in them.

    from sluice import Client

    box = Client().sandbox("job-7")
    box.upload("./src", "/work")
    result = box.exec(["make", "test"], workdir="/work")
    box.download("/outputs", "./results")

AsyncClient has the same methods, for asyncio and Trio.
"""

from ._activity import AuditRecord, Usage
from ._blocking import Client, Process, Sandbox
from ._client import AsyncClient
from ._errors import (
    AccessError,
    DigestMismatchError,
    NotFoundError,
    PlacementError,
    PreconditionFailedError,
    SandboxNotFoundError,
    SluiceError,
    UnavailableError,
)
from ._keys import Key
from ._models import (
    Bundle,
    Chunk,
    Entry,
    Event,
    ExecResult,
    Exit,
    Gap,
    Match,
    Output,
    Receipt,
    SandboxDetails,
    SandboxSummary,
    SearchResult,
    Skip,
    Ticket,
    WaitingFor,
    WorkProgress,
)
from ._process import AsyncProcess
from ._providers import Provider
from ._request_id import request_id
from ._sandbox import AsyncSandbox

__all__ = [
    "AccessError",
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AuditRecord",
    "Bundle",
    "Chunk",
    "Client",
    "DigestMismatchError",
    "Entry",
    "Event",
    "ExecResult",
    "Exit",
    "Gap",
    "Key",
    "Match",
    "NotFoundError",
    "Output",
    "PlacementError",
    "PreconditionFailedError",
    "Process",
    "Provider",
    "Receipt",
    "Sandbox",
    "SandboxDetails",
    "SandboxNotFoundError",
    "SandboxSummary",
    "SearchResult",
    "Skip",
    "SluiceError",
    "Ticket",
    "UnavailableError",
    "Usage",
    "WaitingFor",
    "WorkProgress",
    "request_id",
]
