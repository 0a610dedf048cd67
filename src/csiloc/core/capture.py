"""The packets of one receiver."""

# Annotations stay strings, so that `inspect.signature` works before matplotlib is imported.
from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ARRAY_SHAPES = "(packets, subcarriers), (packets, streams, subcarriers) or (packets, rx, tx, subcarriers)"
PER_PACKET_FIELDS = ("time_s", "rssi_dbm", "transmitters", "packet_carriers_hz")
"""The optional fields of a Capture that have one value a packet."""
CARRIER_TOLERANCE_HZ = 2.5e6
"""Half the spacing of Wi-Fi channels."""
MAX_STRAY_CARRIER_FRACTION = 0.05
"""Up to this fraction of packets on other carriers are scans or corrupt headers, not a channel change."""
_CSI_DTYPES = (np.dtype(np.complex64), np.dtype(np.float32))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Capture:
    """The CSI packets of a file or an array, or one chunk of a stream. Its arrays are read-only."""

    csi: Array
    """(n_packets, n_rx, n_tx, n_subcarriers): complex64, or float32 for amplitudes. NaN is missing."""
    subcarriers: IntArray
    """(n_subcarriers,): signed OFDM indices, ascending. 0, 1, 2... for an array that does not give them."""
    time_s: FloatArray | None
    """(n_packets,): non-decreasing, from the first packet of the file or stream. None without a clock."""
    rssi_dbm: FloatArray | None
    """(n_packets,)."""
    transmitters: IntArray | None
    """(n_packets,): MAC addresses as integers, where the format has them."""
    format: str
    source: str
    """The capture's name in messages."""
    carrier_hz: float | None
    """The carrier of most packets, where the format has one."""
    skipped: Mapping[str, int]
    """The number of records that were skipped, by reason."""
    packet_carriers_hz: FloatArray | None
    """(n_packets,): each packet's carrier, or None where all are `carrier_hz`."""
    antennas: tuple[int, ...] | None
    """The physical antenna of each rx row, such as (0, 2) for A and C. None for 0, 1, 2..."""

    def __init__(
        self,
        csi: ArrayLike,
        subcarriers: ArrayLike | None = None,
        time_s: ArrayLike | None = None,
        rssi_dbm: ArrayLike | None = None,
        transmitters: ArrayLike | None = None,
        format: str = "array",
        source: str = "capture",
        carrier_hz: float | None = None,
        skipped: Mapping[str, int] | None = None,
        packet_carriers_hz: ArrayLike | None = None,
        antennas: tuple[int, ...] | None = None,
    ) -> None:
        """Validate and convert the arrays, as in `Capture(array)` or `Capture(array, time_s=times)`.

        Without `subcarriers`, `csi` is copied and `time_s` is shifted to start at 0. With them, the
        capture may be a chunk of a stream, so both are kept. `Capture(array, times)` works too.

        Args:
            csi: Real amplitudes or complex CSI of any numeric type, of shape (n_packets, n_subcarriers),
                (n_packets, n_streams, n_subcarriers) or (n_packets, n_rx, n_tx, n_subcarriers).
            subcarriers: Ascending OFDM indices, of shape (n_subcarriers,).
            time_s: Non-decreasing packet times in seconds, of shape (n_packets,).
            rssi_dbm: Received power in dBm, of shape (n_packets,).
            transmitters: MAC addresses as integers, of shape (n_packets,).
            format: The name of the file format.
            source: The capture's name in messages.
            carrier_hz: The carrier frequency in hertz.
            skipped: The number of skipped records, by reason.
            packet_carriers_hz: Each packet's carrier, of shape (n_packets,), where they differ.
            antennas: The physical antenna of each rx row, where they are not 0, 1, 2...

        Raises:
            InputError: An array is not numeric, has the wrong shape, or is out of order.
        """
        values = to_numeric_array(csi, "csi", source)
        if not 2 <= values.ndim <= 4 or not all(values.shape[1:]):
            raise InputError(f"{source}: csi has shape {values.shape}; expected {ARRAY_SHAPES}")
        packet_count, subcarrier_count = len(values), values.shape[-1]
        if time_s is None and subcarriers is not None and _is_time_axis(subcarriers, values.shape, source):
            subcarriers, time_s = None, subcarriers
        indices = _to_vector(subcarriers, "subcarriers", np.int64, subcarrier_count, source)
        times = _to_vector(time_s, "time_s", np.float64, packet_count, source)
        if times is not None:
            _check_times(times, source)
        if indices is None or values.ndim < 4 or values.dtype not in _CSI_DTYPES:
            values = _convert_csi(values)
        if indices is None:
            if not packet_count:
                raise InputError(f"{source}: csi has no packets; expected {ARRAY_SHAPES}")
            indices = np.arange(subcarrier_count)
            times = None if times is None else times - times[0]
        elif np.count_nonzero(indices[1:] <= indices[:-1]):
            raise InputError(f"{source}: subcarriers must be distinct and ascending; sort the CSI by them")
        self._assign_fields(
            csi=values.view(),  # the caller's own array stays writeable
            subcarriers=indices,
            time_s=times,
            rssi_dbm=_to_vector(rssi_dbm, "rssi_dbm", np.float32, packet_count, source),
            transmitters=_to_vector(transmitters, "transmitters", np.int64, packet_count, source),
            format=format,
            source=source,
            carrier_hz=carrier_hz,
            skipped=skipped or {},
            packet_carriers_hz=_to_vector(
                packet_carriers_hz, "packet_carriers_hz", np.float64, packet_count, source
            ),
            antennas=antennas if antennas and len(antennas) == values.shape[1] else None,
        )

    @classmethod
    def create_unchecked(cls, **fields: Any) -> Self:
        """Return a capture from all of its `fields`, which must be valid. Their arrays become read-only."""
        capture = object.__new__(cls)
        capture._assign_fields(**fields)
        return capture

    def _assign_fields(self, **fields: Any) -> None:
        for name in ("csi", "subcarriers", *PER_PACKET_FIELDS):
            if (array := fields[name]) is not None:
                array.setflags(False)
        self.__dict__.update(fields)

    def __len__(self) -> int:
        return len(self.csi)

    def __repr__(self) -> str:
        clock = "no clock" if self.time_s is None or not len(self) else f"{np.ptp(self.time_s):.2f} s"
        return f"<Capture {self.source!r}: {self.format}, {self.csi.dtype} {self.csi.shape}, {clock}>"

    @property
    def has_phase(self) -> bool:
        """Whether `csi` is complex."""
        return self.csi.dtype.kind == "c"

    def select(self, packets: slice | Array) -> Self:
        """Return the packets at the slice, indices or mask `packets`, with their times unchanged."""
        fields = dict(vars(self))
        for name in ("csi", *PER_PACKET_FIELDS):
            if fields[name] is not None:
                fields[name] = fields[name][packets]
        return self.create_unchecked(**fields)

    def find_other_carriers(self, carrier_hz: float | None) -> FloatArray | None:
        """Return each packet's carrier where it differs from `carrier_hz`, else 0. None if none differs."""
        if not carrier_hz or (self.packet_carriers_hz is None and self.carrier_hz in (None, carrier_hz)):
            return None
        carriers_hz = np.broadcast_to(
            self.carrier_hz or 0.0 if self.packet_carriers_hz is None else self.packet_carriers_hz, len(self)
        )
        other_carriers_hz = np.where(np.abs(carriers_hz - carrier_hz) > CARRIER_TOLERANCE_HZ, carriers_hz, 0)
        return other_carriers_hz if other_carriers_hz.any() else None

    def plot(self) -> Figure:
        """Return a matplotlib figure of the amplitude, phase, RSSI and Doppler spectrogram."""
        # Resolved at run time, because core cannot depend on the report package.
        return resolve_name("csiloc.report.capture_plot:plot_capture")(self)


def format_mac_address(address: int) -> str:
    """Return the 48-bit integer `address` as colon-separated hexadecimal bytes."""
    return (int(address) & (1 << 48) - 1).to_bytes(6).hex(":")


def to_numeric_array(values: ArrayLike, name: str, source: str) -> Array:
    """Return `values` as an array with NaN for masked entries. `name` and `source` appear in errors."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source}: {name} is not a rectangular numeric array ({error})") from None
    if array.dtype.kind not in "iufc":
        raise InputError(f"{source}: {name} has dtype {array.dtype}; expected numbers")
    return np.where(values.mask, np.nan, array) if hasattr(values, "filled") else array  # type: ignore[union-attr]


def _to_vector(values: ArrayLike | None, name: str, dtype: type, length: int, source: str) -> Array | None:
    """Return `values` as a real array of `dtype` and shape (length,), or None for None."""
    if values is None:
        return None
    array = to_numeric_array(values, name, source)
    if array.size != length or array.dtype.kind == "c":
        raise InputError(
            f"{source}: {name} is {array.dtype} of shape {array.shape}; expected {length} real values"
        )
    return array.reshape(length).astype(dtype, copy=False)


def _is_time_axis(values: ArrayLike, csi_shape: tuple[int, ...], source: str) -> bool:
    """Return whether `values`, the second positional argument, holds packet times and not subcarriers."""
    array = to_numeric_array(values, "the second argument", source)
    fits_subcarriers = array.size == csi_shape[-1] and (
        array.dtype.kind in "iu" or array.size != csi_shape[0]
    )
    return not fits_subcarriers and (array.size == csi_shape[0] or array.dtype.kind == "f")


def _check_times(time_s: FloatArray, source: str) -> None:
    is_valid = np.isfinite(time_s)
    is_valid[1:] &= time_s[1:] >= time_s[:-1]
    if not is_valid.all():
        index = is_valid.argmin()
        raise InputError(
            f"{source}: time_s must be finite and non-decreasing, but time_s[{index}] is {time_s[index]}; "
            "sort the packets by time"
        )


def _convert_csi(values: Array) -> Array:
    """Return a 4-D, single-precision copy of `values`, with NaN in place of infinities."""
    with np.errstate(over="ignore", invalid="ignore"):
        csi = values.astype(np.complex64 if values.dtype.kind == "c" else np.float32, "C")
    csi[np.isinf(csi)] = np.nan
    return csi.reshape(*csi.shape[:-1], *[1] * (4 - csi.ndim), csi.shape[-1])
