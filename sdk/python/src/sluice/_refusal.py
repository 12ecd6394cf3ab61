"""Turns a request that has failed into an error.

A request whose error is an Interruption is made again. That is safe for every request: a change has an idempotency key,
and a transfer resumes at an offset.
"""

from __future__ import annotations

import json
import re
import ssl

import httpcore
import httpx

from . import _decode as decode
from ._errors import SluiceError, UnavailableError, error, invalid

# httpx passes some errors of TLS on as they are. A socket that has switched protocols raises those of httpcore.
CONNECTION_ERRORS = (httpx.TransportError, httpcore.NetworkError, httpcore.TimeoutException, ssl.SSLError)


class Interruption(UnavailableError):
    """The hub did not answer, or asked for the request to be made again."""

    connected = True
    """False if no connection was made, so that the request cannot have taken effect."""
    retry_after = 0.0


class RateLimited(Interruption):
    """The key's rate limit has refused the request, and the hub has done nothing for it."""

    connected = False


class HubRefusal(Exception):
    """The cause of an error that came as an answer, for the callers to whom the status matters."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP status {status}")
        self.status = status


def status_of(failure: SluiceError) -> int | None:
    return failure.__cause__.status if isinstance(failure.__cause__, HubRefusal) else None


def interruption(url: str, reason: object) -> Interruption:
    return Interruption(
        "hub_unreachable",
        f"cannot reach the hub at {url}: {reason}",
        "Check that sluice-hub is running, and check url in client.toml or SLUICE_URL.",
        retryable=True,
    )


def connection_error(url: str, cause: Exception) -> SluiceError:
    link: BaseException | None = cause
    while link is not None:
        if isinstance(link, ssl.SSLCertVerificationError):
            return error(
                "unauthenticated",
                f"the certificate of {url} is not trusted: {link.verify_message}",
                "Check url and ca in client.toml, or SLUICE_CA_FILE. The key was not sent.",
            )
        link = link.__cause__ or link.__context__
    failure = interruption(url, str(cause) or type(cause).__name__)
    failure.connected = not isinstance(cause, (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError))
    return failure


def not_a_hub(url: str, status: int) -> SluiceError:
    return invalid(
        f"{url} answered with status {status}, but not as a Sluice hub does",
        "Check url in client.toml, and any proxy in front of the hub.",
    )


def refusal(url: str, response: httpx.Response, body: bytes) -> SluiceError:
    """Return the error for an answer that is no success."""
    status = response.status_code
    problem = _problem(response, body)
    # The answer to a HEAD has the content type of a problem document, but no body.
    if status == 429 and (problem.get("retry_after") or (_has_problem_type(response) and not body)):
        return _rate_limited(response, problem)
    is_wrong_offset = status == 409 and "Upload-Offset" in response.headers and "receipt" not in problem
    is_hub_in_trouble = problem.get("code") == "hub_unreachable" and "receipt" not in problem
    is_proxy_in_trouble = not problem and (status in (425, 429) or (status >= 500 and status not in (501, 505)))
    if status in (408, 423) or is_wrong_offset or is_hub_in_trouble or is_proxy_in_trouble:
        failure = interruption(url, problem.get("detail", f"the answer was status {status}"))
        failure.retry_after = _retry_after(response)
        return failure
    if problem and _UNKNOWN_TO_HUB.match(problem["detail"]):
        message = f"the hub does not support this request: {problem['detail']}"
        return error("unsupported", message, "Nothing was changed. Upgrade the hub, or check url in client.toml.")
    if problem:
        return decode.failure(problem)
    if status in (413, 414, 431):
        message = f"{url} refused the size of the request, with status {status}"
        return error("limit_exceeded", message, "If nginx is in front of the hub, set client_max_body_size 0.")
    return not_a_hub(url, status)


def _rate_limited(response: httpx.Response, problem: decode.JSON) -> RateLimited:
    # On the routes of a work, the hub's own code is hub_unreachable, which is meant for older clients.
    message = problem.get("detail", "the key is over its rate limit")
    failure = RateLimited("busy", message, problem.get("remedy"), retryable=True)
    failure.retry_after = max(problem.get("retry_after", 1), _retry_after(response))
    return failure


def _retry_after(response: httpx.Response) -> int:
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0


_UNKNOWN_TO_HUB = re.compile(
    r'the API has no such route|"\w+" is not a parameter of this route|'
    r"the body is not the JSON that this route takes: unknown field"
)


def _has_problem_type(response: httpx.Response) -> bool:
    content_type: str = response.headers.get("Content-Type", "")
    return content_type.startswith("application/problem+json")


def _problem(response: httpx.Response, body: bytes) -> decode.JSON:
    """Return the hub's problem document, or nothing if the answer is not one."""
    # The content type matters, because gateways have JSON errors with a "code" of their own.
    if not _has_problem_type(response):
        return {}
    try:
        problem = json.loads(body)
    except ValueError:
        return {}
    return problem if isinstance(problem, dict) and "code" in problem and "detail" in problem else {}
