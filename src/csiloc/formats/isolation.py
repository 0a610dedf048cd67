"""A worker process for MATLAB and HDF5 files.

scipy's and HDF5's parsers are native code, and one wrong byte can crash them, hang them or make them
allocate gigabytes. In a worker with a timeout and a memory limit, each of these is an InputError.
The worker starts with the first such file, serves the later ones, and exits when its input closes.
"""

import atexit
import faulthandler
import io
import json
import os
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from csiloc.core.errors import InputError
from csiloc.formats.limits import FREE_BYTES, MAX_RATIO

BASE_TIMEOUT_S = 15
TIMEOUT_S_PER_BYTE = 1e-5
"""Ten seconds a megabyte, which allows for compressed cell arrays on a Raspberry Pi."""
MEMORY_COPIES = 4
"""Parsing, stacking and serialising each copy the data."""
_LENGTH = struct.Struct("<Q")
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from csiloc.formats.isolation import serve_requests; serve_requests()"
)

_lock = threading.Lock()
_workers: dict[int, subprocess.Popen[bytes]] = {}
"""By the id of the parent process, since a forked child must not share its parent's worker."""


def convert_to_npz(data: bytes, variable: str | None, source: str) -> bytes:
    """Return an .npz of the CSI in the MATLAB or HDF5 file `data`, whose path in it is `variable`."""
    with _lock:
        worker = _get_worker()
        assert worker.stdin
        assert worker.stdout
        try:
            _send_messages(worker.stdin, json.dumps([variable, source]).encode(), data)
            error_message = _receive_message(worker.stdout)
            npz = _receive_message(worker.stdout)
        except BaseException as error:  # after an interrupt, too, the pipes are out of step
            _stop_worker()
            if not isinstance(error, OSError | EOFError):
                raise
            raise InputError(
                f"{source}: the array file is damaged (its parser failed); save it again"
            ) from None
    if error_message:
        raise InputError(json.loads(error_message))
    return npz


def _get_worker() -> subprocess.Popen[bytes]:
    if (worker := _workers.get(os.getpid())) is None or worker.poll() is not None:
        _stop_worker()
        worker = _workers[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "HDF5_PLUGIN_PRELOAD": "::"},  # no filter plugins
        )
        atexit.unregister(_stop_worker)
        atexit.register(_stop_worker)
    return worker


def _stop_worker() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.kill()
        with suppress(OSError):
            worker.communicate()


def _send_messages(pipe: IO[bytes], *messages: bytes | memoryview) -> None:
    for message in messages:
        pipe.write(_LENGTH.pack(len(message)))
        pipe.write(message)
    pipe.flush()


def _receive_message(pipe: IO[bytes]) -> bytes:
    if len(header := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(header)
        if len(message := pipe.read(length)) == length:
            return message
    raise EOFError


def serve_requests() -> None:
    """Answer the requests on standard input. This is the worker's main function."""
    with suppress(EOFError):
        while True:
            _limit_memory(None)
            variable, source = json.loads(_receive_message(sys.stdin.buffer))
            data = _receive_message(sys.stdin.buffer)
            npz = io.BytesIO()
            error_message = _convert_file(data, variable, source, npz)
            encoded_message = json.dumps(error_message).encode() if error_message else b""
            _send_messages(sys.stdout.buffer, encoded_message, npz.getbuffer())


def _convert_file(data: bytes, variable: str | None, source: str, npz: IO[bytes]) -> str:
    """Write the CSI of the file `data` to `npz`, and return an error message or ""."""
    from csiloc.formats import matlab

    matlab.import_parser(data)
    faulthandler.dump_traceback_later(BASE_TIMEOUT_S + TIMEOUT_S_PER_BYTE * len(data), exit=True)
    _limit_memory(MEMORY_COPIES * (FREE_BYTES + MAX_RATIO * len(data)))
    try:
        np.savez(npz, allow_pickle=False, **matlab.read_variables(data, variable, source))
    except InputError as error:
        return str(error)
    except MemoryError:
        return f"{source}: it expands to more than the limit of {MAX_RATIO} times its size; save it again"
    except Exception as error:  # the parsers raise every type of exception on damaged input
        return f"{source}: the array file is damaged ({str(error)[:100]}); save it again"
    finally:
        faulthandler.cancel_dump_traceback_later()
    return ""


def _limit_memory(extra_bytes: int | None) -> None:
    """Let this process map at most `extra_bytes` more, or lift the limit for None. Only Linux enforces it."""
    if sys.platform == "linux":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        with suppress(ValueError, OSError):  # the hard limit is lower, or /proc is not mounted
            mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            soft_limit = hard_limit if extra_bytes is None else mapped_bytes + extra_bytes
            resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))
