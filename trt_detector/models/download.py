"""Brings one http(s) URL into a file, whole or with an error."""

from __future__ import annotations

import codecs
import http.client
import logging
import os
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any, BinaryIO

from trt_detector.core.errors import ModelError, one_line

CONNECT_TIMEOUT_S = 5.0
STALL_TIMEOUT_S = 30.0
PROGRESS_INTERVAL_S = 2.0
_BLOCK_BYTES = 1 << 16

log = logging.getLogger(__name__)


class DownloadError(ModelError):
    """The message is the reason alone: the caller knows the fix."""


class NotFoundError(DownloadError):
    """The server answers, but does not have the file."""


def download(url: str, target: Path, limit: int) -> None:
    """Write at most `limit` bytes to `target`, which the caller removes after an error."""
    opener = urllib.request.build_opener(_Http, _Https, _SafeRedirects)
    opener.addheaders = [("User-Agent", "trt_detector")]
    try:
        with opener.open(url, timeout=CONNECT_TIMEOUT_S) as response, target.open("wb") as file:
            _copy(response, file, limit)
            file.flush()
            os.fsync(file.fileno())
    except DownloadError:
        raise
    except urllib.error.HTTPError as error:
        error.close()
        # Object stores answer 403 for a file that is not there.
        kind = NotFoundError if error.code in (403, 404) else DownloadError
        raise kind(f"the server answered {error.code} {one_line(error.reason, 80)}") from None
    except http.client.IncompleteRead:
        raise DownloadError("the transfer was cut short") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise DownloadError(one_line(getattr(reason, "strerror", None) or reason, 200)) from None


def _copy(response: http.client.HTTPResponse, file: BinaryIO, limit: int) -> None:
    announced, received, reported_at = response.length, 0, time.monotonic()
    too_large = DownloadError(f"it is over the limit of {limit:,} bytes")
    if (announced or 0) > limit:
        raise too_large
    for block in iter(lambda: response.read1(_BLOCK_BYTES), b""):
        if not received and _is_markup(block):
            raise DownloadError("the server sent a web page, not the raw file")
        received += len(block)
        if received > limit:
            raise too_large
        file.write(block)
        if time.monotonic() - reported_at >= PROGRESS_INTERVAL_S:
            reported_at = time.monotonic()
            total = f" of {announced / 1e6:.1f}" if announced else ""
            log.info("Downloaded %.1f%s MB.", received / 1e6, total)
    if announced and received < announced:
        raise DownloadError(f"the transfer was cut short at {received:,} of {announced:,} bytes")


def _is_markup(start: bytes) -> bool:
    return start.replace(codecs.BOM_UTF8, b"", 1).lstrip().startswith(b"<")


class _TwoTimeouts(urllib.request.AbstractHTTPHandler):
    """urllib has one time-out, but a robot's weak link stalls for longer than a connect may."""

    def do_open(self, http_class: Any, req: Any, **arguments: Any) -> Any:
        class Connection(http_class):
            def connect(self) -> None:
                super().connect()
                self.sock.settimeout(STALL_TIMEOUT_S)

        return super().do_open(Connection, req, **arguments)


class _Http(_TwoTimeouts, urllib.request.HTTPHandler):
    pass


class _Https(_TwoTimeouts, urllib.request.HTTPSHandler):
    pass


class _SafeRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> Any:
        scheme = newurl.partition(":")[0].lower()
        if scheme not in ("https", req.type):
            fp.close()
            raise DownloadError(f"the server redirects from {req.type} to {scheme}")
        return super().redirect_request(req, fp, code, msg, headers, newurl)
