"""Each tool's records, written bit by bit from its layout, with no code shared with the readers."""

import struct

import numpy as np

MAC = bytes.fromhex("020000000001")
FRAME = b"\x88\x00" + bytes(8) + MAC + bytes(10)
"""The header of an 802.11 data frame."""


def make_values(seed, shape, limit=100):
    """Whole-numbered CSI with no zero in it."""
    rng = np.random.default_rng(seed)
    real, imag = rng.integers(1, limit, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    return real + 1j * imag


def _pack_fields(fields, size):
    word = place = 0
    for value, bits in fields:
        word |= (int(value) & (1 << bits) - 1) << place
        place += bits
    return word.to_bytes(size, "little")


def _encode_pairs(csi, imag_first):
    return np.stack([csi.imag, csi.real] if imag_first else [csi.real, csi.imag], axis=-1).astype("<i2")


def encode_intel_matrix(slots):
    fields = []
    for tone in slots.transpose(2, 0, 1):
        fields += [(0, 3), *((part, 8) for value in tone.ravel() for part in (value.real, value.imag))]
    return _pack_fields(fields, 60 * slots.shape[0] * slots.shape[1] + 12)


def encode_selection(antennas):
    return sum(antenna << 2 * slot for slot, antenna in enumerate(antennas))


def encode_intel(
    csi, time_us=0, antennas=(0, 1, 2), wide=False, frame=b"", rssi=(40, 38, 36), noise=-90, extra=b""
):
    """`csi` is (rx, tx, 30) in physical order, and slot j holds antenna `antennas[j]`."""
    n_rx, n_tx, _ = csi.shape
    antennas = antennas[:n_rx]
    matrix = encode_intel_matrix(csi[np.argsort(np.argsort(antennas))])
    fields = (
        time_us % 2**32,
        0,
        n_rx,
        n_tx,
        *rssi,
        noise,
        30,
        encode_selection(antennas),
        len(matrix),
        0x101 | wide << 11,
    )
    body = b"\xbb" + struct.pack("<IH2x5Bb2B2H", *fields) + extra + matrix
    before = struct.pack(">HB", len(frame) + 1, 0xC1) + frame if frame else b""
    return before + struct.pack(">H", len(body)) + body


def encode_atheros_matrix(csi):
    fields = [(part, 10) for value in csi.transpose(2, 1, 0).ravel() for part in (value.imag, value.real)]
    return _pack_fields(fields, len(fields) * 10 // 8)


def encode_atheros(csi, time_us=0, order="<", frame=FRAME, chains=(50, 44, 38), empty=False):
    n_rx, n_tx, tones = csi.shape
    matrix = b"" if empty else encode_atheros_matrix(csi)
    fields = (time_us, len(matrix), 2437, 0, 0, 0x80, tones > 56, tones, n_rx, n_tx, 51, *chains, len(frame))
    body = struct.pack(order + "Q2H11BH", *fields) + matrix + frame
    return struct.pack(order + "H", len(body)) + body


def encode_card_header(csi, time_us, rate):
    n_rx, n_tx, tones = csi.shape
    fields = (4 * csi.size, n_rx, n_tx, tones, 41, 47, MAC, time_us % 2**32, rate)
    return struct.pack("<I42x2B4xI4x2I6s14x2I176x", *fields)


def encode_feitcsi(csi, time_us=0, rate=0x200):
    return encode_card_header(csi, time_us, rate) + _encode_pairs(csi, imag_first=True).tobytes()


def _encode_segment(name, version, body):
    rest = bytes([len(name)]) + name + struct.pack("<H", version) + body
    return struct.pack("<I", len(rest)) + rest


def encode_picoscenes(
    csi, time_us=0, device=0x9300, version=2, basic=1, frames=1, kind=1, offset=0, frame=FRAME
):
    """The CSI segment has `version`, RxSBasic has `basic`, and the frame has `frames`."""
    n_rx, n_tx, tones = csi.shape
    if device == 0x5300:
        matrix = encode_intel_matrix(csi[::-1])
    else:
        matrix = (
            encode_atheros_matrix(csi) if device == 0x9300 else _encode_pairs(csi, imag_first=True).tobytes()
        )
    body = b"".join(
        [
            struct.pack("<H", device) + b"\x43" * (version >= 4),
            struct.pack("<bHQ", kind, 40 if tones == 114 else 20, 5_200_000_000) + bytes(9 * (version >= 5)),
            struct.pack("<QIH3B", 20_000_000, 312_500, tones, n_tx, n_rx, 0) + b"\1\0" * (version >= 3),
            bytes([encode_selection(range(n_rx)[::-1])]) + struct.pack("<h", offset) * (version >= 2),
            struct.pack("<I", len(matrix)) + matrix,
        ]
    )
    is_ax = device in (0x2000, 0x2100)
    levels = (-95, 50, 48, 44, 40) if basic == 1 else (-95, -45, -47, -51, -55)
    start = struct.pack("<HQ", device, 0 if is_ax else time_us)
    start = start.ljust({1: 21, 2: 23, 3: 27, 4: 35, 5: 37, 6: 37}[basic], b"\0")
    segments = [
        _encode_segment(b"RxSBasic", basic, start + struct.pack("<5f" if basic == 6 else "<5b", *levels)),
        _encode_segment(b"ExtraInfo\0", 1, struct.pack("<IH", 0, 0)),
        *[_encode_segment(b"MVMExtra\0", 1, b"\x10\x01" + encode_card_header(csi, time_us, 0x200))] * is_ax,
        _encode_segment(b"CSI\0", version, body),
    ]
    rest = (
        struct.pack("<IHB", 0x20150315, frames, len(segments)) + b"\1\0" * (frames > 1) + b"".join(segments)
    )
    rest += struct.pack("<I", len(frame)) * (frames > 1) + frame
    return struct.pack("<I", len(rest)) + rest


def encode_nexmon_payload(bins, chip=101, rssi=-50, core=0, stream=0, sequence=0, exponent=0, channel=36):
    """`bins` is in FFT order. Without `rssi` it is the old header."""
    if chip in (3, 106):
        exponent_bits, bits = (5, 8) if chip == 3 else (6, 11)
        fields = [
            [
                (exponent, exponent_bits),
                (abs(v.imag), bits),
                (v.imag < 0, 1),
                (abs(v.real), bits),
                (v.real < 0, 1),
            ]
            for v in bins
        ]
        data = b"".join(_pack_fields(own, 4) for own in fields)
    else:
        data = _encode_pairs(bins, imag_first=rssi is None).tobytes()
    magic = b"\x11" * 4 if rssi is None else struct.pack("<2sbB", b"\x11\x11", rssi, 0x88)
    slot = core | stream << 3
    chanspec = 0xC000 | {64: 2, 128: 3, 256: 4}[len(bins)] << 11 | channel
    return magic + MAC + struct.pack("<4H", sequence << 4, slot << 8 * (chip == 106), chanspec, chip) + data


def encode_nexmon_plus_payload(bins, rssi=-65, frame_control=0x88):
    """Return a payload with the 44-byte header of nexmonster's "plus" branches."""
    chanspec = 0xC000 | {64: 2, 128: 3, 256: 4}[len(bins)] << 11 | 36
    addresses = b"\xff" * 6 + MAC + bytes(6)
    header = b"\x11" * 4 + addresses + struct.pack("<HHh10x3H", frame_control, 0, rssi, 0, chanspec, 101)
    return header + _encode_pairs(bins, imag_first=False).tobytes()


def save_matlab_73(file, **variables):
    """Write `variables` as MATLAB 7.3 does. A dict is a struct, and a list is a cell array."""
    import h5py

    def write_node(group, name, value):
        if isinstance(value, dict):
            child = group.create_group(name)
            for key, item in value.items():
                write_node(child, key, item)
        elif isinstance(value, list):
            targets = group.file.require_group("#refs#")
            references = [write_node(targets, f"{name}{index}", item).ref for index, item in enumerate(value)]
            group.create_dataset(name, data=[references], dtype=h5py.ref_dtype)
        else:
            array = np.atleast_2d(value).T
            is_complex = np.iscomplexobj(array)
            group[name] = (
                np.rec.fromarrays([array.real, array.imag], names="real,imag") if is_complex else array
            )
        return group[name]

    with h5py.File(file, "w", userblock_size=512) as root:
        for name, value in variables.items():
            write_node(root, name, value)
    file.seek(0)
    file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def encode_udp_frame(payload, link_bytes=14, trailer=b""):
    udp = struct.pack(">4H", 5500, 5500, 8 + len(payload), 0) + payload
    ip = struct.pack(">BxH4xBB2x8s", 0x45, 20 + len(udp), 1, 17, b"\x0a" * 4 + b"\xff" * 4)
    return (b"\xff" * 6 + b"NEXMON\x08\x00").rjust(link_bytes, b"\0")[:link_bytes] + ip + udp + trailer


def encode_pcap_header(order="<", nano=False, link=1):
    return struct.pack(order + "IHH8xII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, 262144, link)


def encode_pcap_record(frame, time_us=0, order="<", nano=False):
    seconds, part = divmod(1_700_000_000_000_000 + time_us, 10**6)
    return struct.pack(order + "4I", seconds, part * (1000 if nano else 1), len(frame), len(frame)) + frame


def _encode_block(kind, body, order):
    body += bytes(-len(body) % 4)
    size = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + size + body + size


def encode_pcapng_header(order="<", resolution=9):
    section = _encode_block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)
    options = struct.pack(order + "HH5s3xHHB3xI", 2, 5, b"wlan0", 9, 1, resolution, 0)
    return section + _encode_block(1, struct.pack(order + "HHI", 1, 0, 262144) + options, order)


def encode_pcapng_record(frame, time_us=0, order="<", ticks_hz=10**9):
    ticks = (1_700_000_000_000_000 + time_us) * ticks_hz // 10**6
    return _encode_block(
        6, struct.pack(order + "5I", 0, *divmod(ticks, 2**32), len(frame), len(frame)) + frame, order
    )


def map_to_bins(csi, tones, stored):
    """`csi` at `tones`, in the order `stored`, with zero at every other index."""
    known = dict(zip(tones, csi, strict=True))
    return np.array([known.get(k, 0) for k in stored], complex)


LEGACY = [*range(-26, 0), *range(1, 27)]
ASCENDING, FROM_CENTRE = range(-32, 32), [*range(32), *range(-32, 0)]
ESP_HEADER = (
    b"type,id,mac,rssi,rate,sig_mode,mcs,bandwidth,smoothing,not_sounding,aggregation,stbc,fec_coding,sgi,"
    b"noise_floor,ampdu_cnt,channel,secondary_channel,local_timestamp,ant,sig_len,rx_state,len,first_word,data\n"
)


def encode_esp_list(bins, separator=","):
    return separator.join(map(str, _encode_pairs(bins, imag_first=True).ravel()))


def encode_esp32(bins, time_us=0, layout=25, secondary=1, first_word=0, rssi=-60, length=None):
    """A line with the pairs `bins`, in the layout with so many columns."""
    radio = f"{MAC.hex(':')},{rssi},11,1,0,0,1,1,0,0,0,0,-96,0,6,{secondary},{time_us},0,44,0"
    length, quoted = length or 2 * len(bins), f'"[{encode_esp_list(bins)}]"'
    return {
        25: f"CSI_DATA,7,{radio},{length},{first_word},{quoted}\n",
        26: f"CSI_DATA,STA,{radio},0,2.69,{length},[{encode_esp_list(bins, ' ')} ]\n",
        15: f"CSI_DATA,7,{MAC.hex(':')},{rssi},11,159,32,4,6,{time_us},47,0,{length},{first_word},{quoted}\n",
        30: f"CSI_DATA,7,81,0,unknown,{radio},20,4,{length},{first_word},{quoted}\n",
    }[layout].encode()


def encode_esp32_packed_12_bit(csi):
    """Return a C5's line whose 26 values `csi` have 12-bit parts, each printed as two signed bytes."""
    numbers = np.r_[(_encode_pairs(csi, imag_first=True).ravel() & 0xFFF).astype("<i2").view(np.int8), 0, 0]
    return encode_esp32(numbers[1::2] + 1j * numbers[::2], layout=15)


def encode_ruview(bins, node_id=1, sequence=0, carrier_mhz=2437, rssi=-50):
    """Return a RuView CSI datagram with the pairs `bins`."""
    header = struct.pack("<IBBHIIbb2x", 0xC5110001, node_id, 1, len(bins), carrier_mhz, sequence, rssi, -96)
    return header + _encode_pairs(bins, imag_first=True).astype(np.int8).tobytes()


def encode_ruview_vitals(node_id=1, size=32, magic=0xC5110002):
    """Return a RuView datagram without CSI."""
    return struct.pack("<IB", magic, node_id).ljust(size, b"\x07")


def encode_espectre(bins, time_us=0, channel=6, rssi=-50, training_field=2):
    """Return a frame of ESPectre's raw stream with the ascending pairs `bins`."""
    csi = _encode_pairs(bins, imag_first=True).astype(np.int8).tobytes()
    prefix = struct.pack("<4sBBH16xQH26x", b"ESPR", 1, 8, 60, 1 + time_us, 64 + len(csi))
    header = struct.pack("<2s4BIHHQQ12x", b"SC", 8, 64, 3, 8, 0, len(bins), len(csi), 0x30EDA0E46278, time_us)
    return prefix + header + struct.pack("<Bbb16x3B", channel, rssi, -96, 2, training_field, 1) + csi


def _encode_nexmon_frame(n, bins=64, **fields):
    return encode_udp_frame(
        encode_nexmon_payload(make_values(n, (bins,)), sequence=n % 4096, **fields),
        trailer=bytes(4 * (n % 16 == 3)),
    )


# For each kind of log: its format, its file header, and its packet n, heard 10 ms after the one before.
LOGS = {
    "intel": (
        "intel5300",
        b"",
        lambda n: encode_intel(make_values(n, (3, 1 + (n % 50 != 3), 30)), 10**4 * n, (2, 0, 1)),
    ),
    "intel-frames": (
        "intel5300",
        b"",
        lambda n: encode_intel(make_values(n, (3, 1, 30)), 10**4 * n, frame=FRAME + bytes(90)),
    ),
    "atheros": (
        "atheros",
        b"\xff",
        lambda n: encode_atheros(make_values(n, (3, 2, 56), 500), 10**4 * n, ">"),
    ),
    "nexmon": (
        "nexmon",
        encode_pcap_header(),
        lambda n: encode_pcap_record(_encode_nexmon_frame(n), 10**4 * n),
    ),
    "nexmon-packed": (
        "nexmon",
        encode_pcap_header(),
        lambda n: encode_pcap_record(_encode_nexmon_frame(n, 256, chip=106), 10**4 * n),
    ),
    "nexmon-pcapng": (
        "nexmon",
        encode_pcapng_header(),
        lambda n: encode_pcapng_record(_encode_nexmon_frame(n), 10**4 * n),
    ),
    "esp32": (
        "esp32",
        ESP_HEADER,
        lambda n: encode_esp32(map_to_bins(make_values(n, (52,), 30), LEGACY, ASCENDING), 10**4 * n),
    ),
    "esp32-tool": (
        "esp32",
        b"",
        lambda n: encode_esp32(map_to_bins(make_values(n, (52,), 30), LEGACY, ASCENDING), 10**4 * n, 26),
    ),
    "espectre": (
        "espectre",
        b"",
        lambda n: encode_espectre(map_to_bins(make_values(n, (52,), 30), LEGACY, ASCENDING), 10**4 * n),
    ),
    "feitcsi": ("feitcsi", b"", lambda n: encode_feitcsi(make_values(n, (2, 1, 56), 300), 10**4 * n)),
    "picoscenes": (
        "picoscenes",
        b"",
        lambda n: encode_picoscenes(make_values(n, (3, 1, 56), 500), 10**4 * n),
    ),
    "picoscenes-ax": (
        "picoscenes",
        b"",
        lambda n: encode_picoscenes(make_values(n, (2, 1, 56)), 10**4 * n, 0x2000, 4, 3),
    ),
}


def encode_log(name, packets):
    _, header, record = LOGS[name]
    return header + b"".join(map(record, range(packets)))


def make_channel(seed, packet_count, shape, noise_seed=None):
    """Return integer CSI (packet_count, *shape) of a static three-path channel, with noise."""
    rng = np.random.default_rng(seed)
    gains = np.array([30, 15, 10]) * np.exp(2j * np.pi * rng.random((*shape[:-1], 1, 3)))
    cycles = np.linspace(0, 1, shape[-1])[:, None] * rng.uniform(0, 3, 3)
    channel = (gains * np.exp(-2j * np.pi * cycles)).sum(axis=-1)
    rng = np.random.default_rng([seed, noise_seed or 0])
    phases = np.exp(2j * np.pi * rng.random((packet_count, *[1] * len(shape))))
    return np.round(channel * phases + rng.normal(size=(packet_count, *shape, 2)) @ [1, 1j])


# By format: the shape of a packet, and the record for a packet and its time.
CHANNEL_LOGS = {
    "intel": ((3, 1, 30), encode_intel),
    "atheros": ((2, 1, 56), encode_atheros),
    "nexmon": (
        (64,),
        lambda csi, time_us: encode_pcap_record(
            encode_udp_frame(encode_nexmon_payload(np.fft.ifftshift(csi))), time_us
        ),
    ),
    "esp32": ((52,), lambda csi, time_us: encode_esp32(map_to_bins(csi, LEGACY, ASCENDING), time_us)),
    "espectre": ((52,), lambda csi, time_us: encode_espectre(map_to_bins(csi, LEGACY, ASCENDING), time_us)),
    "feitcsi": ((2, 1, 56), encode_feitcsi),
    "picoscenes": ((2, 1, 56), encode_picoscenes),
}


def make_channel_log(name, seed, packet_count, noise_seed=None):
    """Return a log of `make_channel` in the format `name`, at 100 packets a second."""
    shape, write_record = CHANNEL_LOGS[name]
    packets = make_channel(seed, packet_count, shape, noise_seed)
    return LOGS[name][1] + b"".join(write_record(csi, 10**4 * index) for index, csi in enumerate(packets))
