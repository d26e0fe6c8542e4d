"""What a column's name says: its unit, and the part that it plays in a lap."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from tritlab.data.names import composed

# In order of preference, as `key` spells them.
ROLES = {
    "lap": "lap lapnumber lapno lapnr lapnum lapid lapcount lapindex runde giro",
    "time": "time elapsedtime sessiontime t seconds zeit tempo timestamp utctime laptime lapcurrentlaptime",
    "distance": (
        "lapdistpct distfrac lapfraction lapdistance lapdist slap distance dist distancetraveled distancetravelled "
        "distanceongpsspeed distanceonvehiclespeed odometer s distanz strecke distanza"
    ),
    "speed": "speed vehiclespeed groundspeed gpsspeed carspeed vcar velocity v vx geschwindigkeit velocità kph kmh mph",
    "latitude": "latitude gpslatitude gpslat lat",
    "longitude": "longitude gpslongitude gpslon gpslong lon long lng",
}

# Each unit in seconds, metres, or metres a second.
SECONDS = {"": 1.0, "s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6, "min": 60.0}
METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344, "mile": 1609.344}
SPEEDS = {"m/s": 1.0, "mps": 1.0, "km/h": 1 / 3.6, "kmh": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704, "ft/s": 0.3048}

_BRACKETED = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED = re.compile(r"(.+)_(s|sec|ms|us|m|km|ft|mi|mps|kmh|kph|mph|deg|rad|g|bar)", re.IGNORECASE)
_PEDALS = {
    "throttle": "throttle|accelerator|^(tps|pps|gas|accel)$",
    "brake": "(brake|^brk)(?!.*(temp|bias|balance|wear|disc))",
}
_CONTROL = re.compile("|".join([*_PEDALS.values(), "(?<!under)(?<!over)steer(?!.*(torque|force))"]))
_BOOKKEEPING = re.compile(
    "altitude|heading|bearing|^yaw$|satellites|nsat|accuracy|precision|fixtype|updaterate|gpsupdate|gpsdelay"
    "|fragmentid|positiontype|^predicted|barometric|beacon|^index$|^sample$|^unnamed"
    "|^(gps)?height|^[hvp]dop$|^sats$|gpsfix|gpsdifferential|coord|^(world|car)?pos(ition)?[xyz]$|^avi(fileindex|time)"
)
_OF_THE_CAR = re.compile(
    "speed|veloc|acc|force|rpm|gear|yaw|roll|pitch|slip|torque|susp|damper|^(lat|lon|long|vert)[a-z]*g$"
)
_IN_THE_PITS = re.compile("(on|in|is|isin)pits?(road|lane)?|pit(road|lane|limiter|speedlimiter)(on|active)?")


def split_unit(name: str) -> tuple[str, str]:
    """Return "Speed" and "km/h" for "Speed (km/h)", "Speed [km/h]" and the like. A repeat's number is no unit."""
    match = _BRACKETED.fullmatch(name) or _SUFFIXED.fullmatch(name)
    if not match:
        return name, ""
    if match[2].isdigit() or match[2] == "calculated":
        return split_unit(match[1])
    return match[1], match[2].strip()


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """Return a name without its unit, case and punctuation."""
    return re.sub(r"[\W_]", "", composed(split_unit(name)[0]).casefold())


def find(role: str, columns: Iterable[str]) -> str | None:
    """Return the column likeliest to play a part in `ROLES`. Among equals, that is the first."""
    order = ROLES[role].split()
    if role in ("latitude", "longitude"):  # lat_g is an acceleration
        columns = [name for name in columns if not re.fullmatch("g|m/s.+", split_unit(name)[1].casefold())]
    return min((name for name in columns if key(name) in order), key=lambda name: order.index(key(name)), default=None)


def factor(unit: str, known: Mapping[str, float]) -> float | None:
    """Return the size of a unit in one of the tables above, or None if it is not there."""
    return known.get(unit.casefold().replace(" ", ""))


def same_unit(first: str, second: str) -> bool:
    """Say whether two units may be one: they are spelled alike, are of one size, or one is not stated."""
    if not first or not second or first.casefold() == second.casefold():
        return True
    return any(
        factor(first, known) is not None and factor(first, known) == factor(second, known)
        for known in (SECONDS, METRES, SPEEDS)
    )


def is_control(name: str) -> bool:
    """Say whether a channel is something that the driver does: a pedal or the steering."""
    return bool(_CONTROL.search(key(name)))


def pedal(which: str, columns: Iterable[str]) -> str | None:
    """Return the first column that is the "throttle", or the "brake"."""
    return next((name for name in columns if re.search(_PEDALS[which], key(name))), None)


def is_of_the_car(name: str) -> bool:
    """Say whether a channel is surely about the car's motion or its controls."""
    return is_control(name) or bool(_OF_THE_CAR.search(key(name))) or bool(find("speed", [name]))


def may_be_length(unit: str) -> bool:
    """Say whether a coordinate could have this unit."""
    return unit.casefold() in ("", "dm", "cm", "deg", "°", "rad", *METRES)


def is_pit_flag(name: str) -> bool:
    """Say whether a channel is 1 in the pit lane, and 0 elsewhere."""
    return bool(_IN_THE_PITS.fullmatch(key(name)))


def is_bookkeeping(name: str) -> bool:
    """Say whether a channel tells when or where a row was logged, or how well, rather than what the car did."""
    return bool(_BOOKKEEPING.search(key(name))) or any(find(role, [name]) for role in ROLES if role != "speed")
