"""Fifteen machine parts, each a signed distance: negative inside, positive outside.

A minimum joins two solids, a maximum intersects them, and `_cut` removes one from another. A flat
part lies in the x-y plane and a long one along x, as they would on a table.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array

Solid = Callable[[Array, Array, Array], Array]


def _join(*solids: Array) -> Array:
    return functools.reduce(np.minimum, solids)


def _both(*solids: Array) -> Array:
    return functools.reduce(np.maximum, solids)


def _cut(solid: Array, *holes: Array) -> Array:
    return np.maximum(solid, -_join(*holes))


def _between(x: Array, low: float, high: float) -> Array:
    return np.maximum(low - x, x - high)


def _disc(x: Array, y: Array, radius: float) -> Array:
    return np.hypot(x, y) - radius


def _rod(along: Array, u: Array, v: Array, radius: float, low: float, high: float) -> Array:
    return _both(_disc(u, v, radius), _between(along, low, high))


def _hexagon(x: Array, y: Array, radius: float) -> Array:
    return np.maximum(abs(y), abs(x) * 0.866 + abs(y) * 0.5) - radius


def _sector(x: Array, y: Array, count: int) -> tuple[Array, Array]:
    """Folds the plane, so that what is drawn on the x axis repeats `count` times around."""
    step = 2 * np.pi / count
    angle = (np.arctan2(y, x) + step / 2) % step - step / 2
    return np.hypot(x, y) * np.cos(angle), np.hypot(x, y) * np.sin(angle)


def _teeth(x: Array, y: Array, count: int, root: float, tip: float) -> Array:
    u, v = _sector(x, y, count)
    tooth = _both(u - tip, abs(v) - 1.1 * tip / count - 0.25 * (tip - u))
    return _join(_disc(x, y, root), tooth)


def _bolt(x: Array, y: Array, z: Array) -> Array:
    head = _both(_hexagon(y, z, 0.36), _between(x, 0.6, 0.9))
    thread = 0.015 * np.sin(45 * x) * (x < 0.1)
    return _join(head, _both(_disc(y, z, 0.2) + thread, _between(x, -0.95, 0.7)))


def _bracket(x: Array, y: Array, z: Array) -> Array:
    foot = _both(_between(x, -0.7, 0.75), _between(z, -0.35, -0.22))
    wall = _both(_between(x, -0.7, -0.57), _between(z, -0.35, 0.5))
    holes = _disc(x - 0.35, y, 0.16), _disc(abs(y) - 0.22, z - 0.2, 0.1)
    return _cut(_both(_join(foot, wall), abs(y) - 0.45), *holes)


def _fork(x: Array, y: Array, z: Array) -> Array:
    head = _both(_between(x, -0.2, 0.9), abs(y) - 0.38, abs(z) - 0.17)
    slot = _disc(np.minimum(x - 0.25, 0), y, 0.22)
    return _join(_cut(head, slot, _disc(x - 0.68, z, 0.08)), _rod(x, y, z, 0.14, -0.95, 0))


def _gear(x: Array, y: Array, z: Array) -> Array:
    wheel = _both(_teeth(x, y, 14, 0.74, 0.94), abs(z) - 0.12)
    return _cut(_join(wheel, _rod(z, x, y, 0.34, -0.24, 0.24)), _disc(x, y, 0.18))


def _hook(x: Array, y: Array, z: Array) -> Array:
    bend = _cut(_disc(_disc(x + 0.4, y, 0.42), z, 0.13), _both(-0.3 - x, 0.05 - y))
    eye = _disc(_disc(x - 0.72, y, 0.18), z, 0.08)
    return _join(bend, eye, _rod(x, y, z, 0.12, 0, 0.56))


def _cross(x: Array, y: Array, z: Array) -> Array:
    u, v = _sector(x, y, 4)
    arms = _rod(u, v, z, 0.15, 0, 0.92), _rod(u, v, z, 0.22, 0, 0.55)
    return _join(*arms, _rod(z, x, y, 0.36, -0.24, 0.24))


def _flange(x: Array, y: Array, z: Array) -> Array:
    u, v = _sector(x, y, 4)
    body = _join(_rod(z, x, y, 0.88, -0.3, -0.12), _rod(z, x, y, 0.42, -0.2, 0.4))
    return _cut(body, _disc(x, y, 0.27), _disc(u - 0.66, v, 0.11))


def _nut(x: Array, y: Array, z: Array) -> Array:
    chamfer = (np.hypot(x, y) + abs(z) - 1) * 0.7
    return _cut(_both(_hexagon(x, y, 0.7), abs(z) - 0.3, chamfer), _disc(x, y, 0.4))


def _pin(x: Array, y: Array, z: Array) -> Array:
    body = _join(_rod(x, y, z, 0.15, -0.95, 0.95), _rod(x, y, z, 0.28, 0.15, 0.3))
    return _cut(_both(body, (np.hypot(y, z) - x - 1.02) * 0.7), _disc(x - 0.72, y, 0.07))


def _pinion(x: Array, y: Array, z: Array) -> Array:
    wheel = _both(_teeth(y, z, 9, 0.34, 0.5), _between(x, -0.15, 0.5))
    return _join(wheel, _rod(x, y, z, 0.15, -0.95, 0.85))


def _pulley(x: Array, y: Array, z: Array) -> Array:
    u, v = _sector(x, y, 3)
    rim = _cut(_rod(z, x, y, 0.92, -0.2, 0.2), _disc(x, y, 0.66), _disc(_disc(x, y, 0.95), z, 0.14))
    spokes = _rod(u, v, z, 0.09, 0, 0.7)
    return _cut(_join(rim, spokes, _rod(z, x, y, 0.24, -0.2, 0.2)), _disc(x, y, 0.11))


def _spanner(x: Array, y: Array, z: Array) -> Array:
    jaw = _cut(_disc(x - 0.68, y, 0.31), _disc(np.minimum(x - 0.72, 0), y, 0.15))
    ring = _cut(_disc(x + 0.74, y, 0.24), _hexagon(x + 0.74, y, 0.13))
    return _both(_join(jaw, ring, _both(abs(x) - 0.55, abs(y) - 0.11)), abs(z) - 0.06)


def _tee(x: Array, y: Array, z: Array) -> Array:
    y = y + 0.25
    pipes = _rod(x, y, z, 0.27, -0.8, 0.8), _rod(y, x, z, 0.27, 0, 0.85)
    collars = _rod(abs(x), y, z, 0.34, 0.6, 0.8), _rod(y, x, z, 0.34, 0.65, 0.85)
    return _cut(_join(*pipes, *collars), _disc(y, z, 0.19), _rod(y, x, z, 0.19, 0, 1))


def _u_bolt(x: Array, y: Array, z: Array) -> Array:
    bend = _both(_disc(_disc(np.minimum(x + 0.35, 0), y, 0.45), z, 0.1), x - 0.8)
    return _join(bend, _both(_between(x, 0.4, 0.5), abs(y) - 0.68, abs(z) - 0.2))


def _wing_nut(x: Array, y: Array, z: Array) -> Array:
    wings = _join(_disc(abs(x) - 0.62, y - 0.15, 0.32), _both(abs(x) - 0.6, abs(y + 0.1) - 0.15))
    body = _join(_both(wings, abs(z) - 0.06), _rod(y, x, z, 0.3, -0.45, 0.1))
    return _cut(body, _disc(x, z, 0.16))


KNOWN: dict[str, Solid] = {
    "Bolt": _bolt,
    "Bracket": _bracket,
    "Fork": _fork,
    "Gear": _gear,
    "Hook": _hook,
}
UNKNOWN: dict[str, Solid] = {
    "Cross": _cross,
    "Flange": _flange,
    "Nut": _nut,
    "Pin": _pin,
    "Pinion": _pinion,
    "Pulley": _pulley,
    "Spanner": _spanner,
    "Tee": _tee,
    "UBolt": _u_bolt,
    "WingNut": _wing_nut,
}
