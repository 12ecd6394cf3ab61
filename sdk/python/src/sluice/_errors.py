"""The errors that the package raises."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._models import Receipt


class SluiceError(Exception):
    """A failure of Sluice, of the hub's connection, or of the local side of a copy.

    Branch on `code` or on a subclass. A newer hub may send a code that has no subclass here.
    """

    code: str
    """What kind of failure it is, such as "not_found" or "symlink"."""
    message: str
    remedy: str | None
    """What to do about it, if the answer is known."""
    retryable: bool
    """Whether the same call may succeed later. The call has then changed nothing."""
    receipt: Receipt | None
    """The receipt of the work that failed, if the call had come that far."""

    def __init__(self, code: str, message: str, remedy: str | None = None, retryable: bool = False) -> None:
        self.args = (code, message, remedy, retryable)
        self.code = code
        self.message = message
        self.remedy = remedy
        self.retryable = retryable
        self.receipt = None

    def __str__(self) -> str:
        text = f"{self.code}: {self.message}"
        return f"{text}\n{self.remedy}" if self.remedy else text


class NotFoundError(SluiceError, FileNotFoundError):
    """There is no such path, work, bundle or key, or `include` matched nothing."""


class SandboxNotFoundError(SluiceError):
    """There is no such sandbox, or it was replaced during the call."""


class AccessError(SluiceError):
    """The key is not valid or does not allow the call, or the hub's certificate is not trusted."""


class PreconditionFailedError(SluiceError):
    """The file does not meet `if_match` or `create`. Nothing was changed."""


class DigestMismatchError(SluiceError):
    """The bytes that arrived are not those that were sent. A write or a copy has changed nothing."""


class UnavailableError(SluiceError):
    """The hub, the sandbox's host or its engine is down or busy. The call is worth repeating later."""


class PlacementError(SluiceError):
    """A bundle could not be placed in some of its destinations. The code is "partial", unless all failed alike."""

    receipts: list[Receipt]
    """The receipt of each destination, in the order in which they were given. That of a failed one has its `error`."""


_CLASSES: dict[str, type[SluiceError]] = {
    "not_found": NotFoundError,
    "sandbox_not_found": SandboxNotFoundError,
    "unauthenticated": AccessError,
    "forbidden": AccessError,
    "precondition_failed": PreconditionFailedError,
    "digest_mismatch": DigestMismatchError,
    "hub_unreachable": UnavailableError,
    "provider_offline": UnavailableError,
    "busy": UnavailableError,
    "timeout": UnavailableError,
}


def error(code: str, message: str, remedy: str | None = None, retryable: bool = False) -> SluiceError:
    """Return an error of the class that belongs to the code."""
    return _CLASSES.get(code, SluiceError)(code, message, remedy, retryable)


def invalid(message: str, remedy: str | None = None) -> SluiceError:
    """Return the error for an argument or a setting that cannot be used."""
    return error("invalid_request", message, remedy)


_CODES_BY_ERRNO = {
    errno.ENOENT: "not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.ENOTDIR: "not_a_directory",
    errno.EISDIR: "is_a_directory",
    errno.EEXIST: "conflict",
    errno.ENOTEMPTY: "conflict",
    errno.ELOOP: "symlink",
    errno.EXDEV: "mount_boundary",
    errno.ENAMETOOLONG: "invalid_path",
    errno.EROFS: "read_only",
    errno.ENOSPC: "no_space",
    errno.EDQUOT: "no_space",
}


@contextmanager
def local_errors() -> Iterator[None]:
    """Raise a failure of the local disk as a SluiceError."""
    try:
        yield
    except SluiceError:
        raise
    except OSError as cause:
        raise error(_CODES_BY_ERRNO.get(cause.errno or 0, "internal"), f"on the local disk: {cause}") from cause
