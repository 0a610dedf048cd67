from dataclasses import replace

import numpy as np
import pytest

from csiloc.core.errors import InputError
from csiloc.core.site import SPEED_OF_LIGHT_M_S, Radio
from csiloc.simulate import IDEAL_CARD, Card, Room, example_room, stand, walk
from csiloc.simulate.card import OFFSETS_HZ
from csiloc.simulate.rays import BODY_WIDTH_M, compute_shadow_gain

WAVELENGTH_M = SPEED_OF_LIGHT_M_S / 5.32e9


def make_free_space_room(tx=(1, 5), rx=(9, 5), array_deg=0, **overrides):
    radios = {"tx": Radio("tx", tx), "rx": Radio("rx", rx, array_deg)}
    return replace(Room((10, 10), radios, reflection=0, card=IDEAL_CARD), **overrides)


def measure_level_db(room, *people):
    return 10 * np.log10(np.mean(np.abs(room.record(*people, duration_s=0.2)["rx"].csi) ** 2))


def test_record_follows_friis_in_free_space():
    assert measure_level_db(make_free_space_room()) == pytest.approx(
        15 + 20 * np.log10(WAVELENGTH_M / (4 * np.pi * 8)), abs=0.01
    )


def test_record_encodes_time_of_flight_in_subcarrier_phase():
    phase = np.unwrap(np.angle(make_free_space_room().record()["rx"].csi[0, 1, 0]))
    assert -np.polyfit(OFFSETS_HZ, phase, 1)[0] / (2 * np.pi) * SPEED_OF_LIGHT_M_S == pytest.approx(
        8, abs=1e-3
    )


@pytest.mark.parametrize("array_deg", [30, 90, 135, 290])
def test_record_encodes_angle_of_arrival_in_antenna_phase(array_deg):
    csi = make_free_space_room(array_deg=array_deg).record()["rx"].csi[0, :, 0, 14]
    assert np.angle(csi[2] / csi[1]) == pytest.approx(np.pi * np.cos(np.radians(180 - array_deg)), abs=0.02)


def test_record_sums_first_order_image_sources():
    room = make_free_space_room((1, 2), (7, 6), reflection=0.5, bounces=1, card=replace(IDEAL_CARD, n_rx=1))
    length_m = np.abs(np.array([1 + 2j, -1 + 2j, 19 + 2j, 1 - 2j, 1 + 18j]) - (7 + 6j))
    rays = np.exp(-2j * np.pi * np.outer(5.32e9 + OFFSETS_HZ, length_m) / SPEED_OF_LIGHT_M_S) / length_m
    expected = rays @ [1, -0.5, -0.5, -0.5, -0.5] * WAVELENGTH_M / (4 * np.pi) * 10**0.75
    np.testing.assert_allclose(room.record()["rx"].csi[0, 0, 0], expected, rtol=1e-4)


@pytest.mark.parametrize("offset_m", [0, 0.2, 0.5])
def test_compute_shadow_gain_equals_fresnel_integral(offset_m):
    y, zone_m2 = np.linspace(-3, 3, 60001), WAVELENGTH_M * 3 * 5 / 8
    blocked_field = np.exp(-(((y - offset_m) / BODY_WIDTH_M) ** 2) - 1j * np.pi * y**2 / zone_m2)
    expected = 1 - np.sqrt(1j / zone_m2) * np.trapezoid(blocked_field, y)
    actual = compute_shadow_gain(
        np.array([0j]), np.array([8 + 0j]), np.array([3 + 1j * offset_m]), WAVELENGTH_M
    )
    assert actual[0] == pytest.approx(expected, abs=1e-6)


def test_body_attenuates_link_only_on_line_of_sight():
    room = make_free_space_room()
    unobstructed_db = measure_level_db(room)
    assert measure_level_db(room, stand(3, 5)) < unobstructed_db - 5
    assert measure_level_db(room, stand(3, 5), stand(7, 5)) < measure_level_db(room, stand(3, 5)) - 3
    assert measure_level_db(room, stand(3, 9)) == pytest.approx(unobstructed_db, abs=1)


def test_body_attenuates_reflected_ray():
    room = make_free_space_room(reflection=0.5, bounces=1)
    empty, on_ray, off_ray = (
        room.record(*people)["rx"].csi[0] for people in ([], [stand(3, 2.5)], [stand(5, 2.5)])
    )
    assert np.abs(on_ray - empty).mean() > 1.5 * np.abs(off_ray - empty).mean()


@pytest.mark.parametrize("rate_hz", [200, 1000])
def test_approaching_person_gives_positive_doppler_shift(rate_hz):
    room = make_free_space_room((1, 5.05), (1, 4.95))
    capture = room.record(walk([(8, 5), (5, 5)], speed_m_s=1.5), rate_hz=rate_hz)["rx"]
    echo = capture.csi[:, 0, 0, 0] - capture.csi[:, 0, 0, 0].mean()
    peak_hz = np.fft.fftfreq(len(echo), 1 / rate_hz)[np.abs(np.fft.fft(echo)).argmax()]
    assert peak_hz == pytest.approx(2 * 1.5 / WAVELENGTH_M, abs=1)


def test_carried_transmitter_follows_first_person():
    carried = make_free_space_room(tx=None)
    assert carried.site.target == "carried"
    assert measure_level_db(carried, stand(7, 5, sway_m=0)) == pytest.approx(
        measure_level_db(make_free_space_room(tx=(7, 5))), abs=1e-4
    )


def test_card_impairments_have_configured_rates():
    def measure_impairment(**impairment):
        capture = make_free_space_room(card=replace(IDEAL_CARD, **impairment)).record(
            duration_s=4, rate_hz=500
        )["rx"]
        return capture.csi / make_free_space_room().record(duration_s=0.02)["rx"].csi

    assert len(measure_impairment(lost=0.2)) == pytest.approx(1600, abs=60)
    assert np.mean(measure_impairment(pi_jumps=0.1).real < 0) == pytest.approx(0.1, abs=0.02)
    assert np.mean(np.abs(measure_impairment(outliers=0.1) - 1).max(axis=(1, 2, 3)) > 0.1) == pytest.approx(
        0.1, abs=0.02
    )
    assert np.std(20 * np.log10(np.abs(measure_impairment(gain_db=1)))) == pytest.approx(1, abs=0.06)
    noise_db = 10 * np.log10(np.mean(np.abs(measure_impairment(noise_dbm=-70) - 1) ** 2))
    assert noise_db == pytest.approx(-70 - measure_level_db(make_free_space_room()), abs=0.1)
    rotated = measure_impairment(random_phase=True, timing_s=20e-9)
    assert abs(rotated.mean()) < 0.1
    assert np.std(rotated[:, 1] / rotated[:, 0]) < 1e-4


def test_record_is_deterministic_and_next_day_changes_channel():
    room = replace(example_room(receivers=1), card=Card(lost=0, outliers=0))

    def measure_amplitude(room, seed=0):
        return np.abs(room.record(seed=seed)["rx1"].csi).mean(axis=0)

    np.testing.assert_array_equal(measure_amplitude(room), measure_amplitude(room))
    assert (
        np.abs(measure_amplitude(room.next_day()) - measure_amplitude(room)).mean()
        > 5 * np.abs(measure_amplitude(room, 1) - measure_amplitude(room)).mean()
        > 0
    )
    assert sum(a != b for a, b in zip(room.furniture_m, room.next_day().furniture_m, strict=True)) == 4


def test_link_names_resolve_to_site_radios():
    radios = {"a": Radio("tx", (1, 1)), "b": Radio("tx", (1, 3)), "phone": Radio("rx", (3, 2))}
    room = Room((4, 4), radios, card=Card(n_rx=2, n_tx=2))
    captures = room.record()
    assert [room.site.get_link_endpoints(name) for name in captures] == [
        (radios[n], radios["phone"]) for n in "ab"
    ]
    assert captures["a"].csi.shape[1:] == (2, 2, 30)


@pytest.mark.parametrize(
    ("invalid_call", "cause"),
    [
        (lambda: make_free_space_room().record(stand(11, 1)), "outside the room"),
        (lambda: make_free_space_room(rx=None), "needs xy_m"),
        (lambda: make_free_space_room(tx=None).record(), "needs a person"),
        (lambda: make_free_space_room().record(duration_s=1e9), "packets"),
        (lambda: Room((4, 4), {}), "one transmitter"),
        (lambda: Room((4, 0), {}), "positive width and depth"),
        (lambda: walk([(1, 1)]), "two or more"),
    ],
)
def test_room_rejects_invalid_scenes(invalid_call, cause):
    with pytest.raises(InputError, match=cause):
        invalid_call()
