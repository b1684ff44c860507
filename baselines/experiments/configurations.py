"""A method at one ensemble size, the paper's list of them, and the options they are given."""

import dataclasses
import itertools
import re
import typing
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

from baselines import registry
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models.architectures import ARCHITECTURES, Architecture
from baselines.options import fields, plugins
from sip17_core import flags

# Without a size a method has its default one, which is that of the paper's main results.
MAIN = ("single", "deep", "snapshot", "batchensemble", "mimo")
APPENDIX_C = ("deep_4", "snapshot_4", "snapshot_6", "batchensemble_4", "mimo_4")
# Appendix B: a deep ensemble consists of tuned single networks.
_TUNED_AS = {"deep": "single"}

Settings = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Configuration:
    """A method, and those of its options that are set. The others keep their defaults."""

    method: type[Method]
    settings: Settings
    swept: tuple[str, ...] = ()  # The settings that tell it from its siblings in a sweep.

    @classmethod
    def parse(cls, name: str) -> "Configuration":
        """Reads a name such as `mimo` or `mimo_4`, or raises `UsageError`."""
        sized = re.fullmatch(r"(.+)_([0-9]+)", name)
        if sized and name not in registry.METHODS:
            return cls(registry.method_class(sized[1]), {"ensemble_size": int(sized[2])})
        return cls(registry.method_class(name), {})

    @property
    def size(self) -> int:
        """The number of members."""
        return self.build().ensemble_size

    @property
    def name(self) -> str:
        """The name of its folder, which has no size where the method has only one."""
        name = self.method.name if self.has_one_size else f"{self.method.name}_{self.size}"
        return ",".join([name, *(f"{key}={_as_name(self.settings[key])}" for key in self.swept)])

    @property
    def has_one_size(self) -> bool:
        """Whether the method is no ensemble."""
        return self.method.__dataclass_fields__["ensemble_size"].metadata.get("high") == 1

    def having(self, settings: Settings) -> "Configuration":
        """Returns this configuration with more options set, or set anew."""
        if foreign := sorted(settings.keys() - self.method.__dataclass_fields__.keys()):
            raise UsageError(f"--{foreign[0]} is not an option of {self.method.name}; drop it.")
        return dataclasses.replace(self, settings={**self.settings, **settings})

    def varied(self, values: Mapping[str, Sequence[Any]]) -> list["Configuration"]:
        """Returns it at every combination of the values of those options that its method has."""
        own = {
            name: [_typed(self.method, name, value) for value in values[name]]
            for name in sorted(values.keys() & self.method.__dataclass_fields__.keys())
        }
        grid = (dict(zip(own, point, strict=True)) for point in itertools.product(*own.values()))
        points = (_applicable(point, self.method) for point in grid)
        return [Configuration(self.method, {**self.settings, **p}, tuple(p)) for p in points]

    def build(self, **more: Any) -> Method:
        """Returns the method, with its unset options filled in for its ensemble size."""
        return self.method(**{**self.settings, **more})

    def tuned_as(self) -> "Configuration":
        """Returns the configuration whose search gives this one its values; as a rule, itself."""
        if self.method.name not in _TUNED_AS:
            return self
        member = registry.method_class(_TUNED_AS[self.method.name])
        shared = member.__dataclass_fields__.keys() - {"ensemble_size"}
        settings = {k: v for k, v in self.settings.items() if k in shared}
        return Configuration(member, settings, self.swept)


def sweep(names: Sequence[str], sizes: Sequence[int]) -> list[str]:
    """Returns `names`, in which an ensemble that has no size stands at each of `sizes`."""
    swept = []
    for name in names:
        named = Configuration.parse(name)
        is_open = sizes and not (named.settings or named.has_one_size)
        swept += [f"{name}_{size}" for size in sizes] if is_open else [name]
    return swept


def choose(
    names: Sequence[str],
    settings: Settings,
    tuned: Mapping[str, Settings],
    swept: Mapping[str, Sequence[Any]] | None = None,
) -> list[Configuration]:
    """Returns the configurations of a study, each once.

    Args:
        names: Methods, with or without a size.
        settings: Options for all of them, which win over tuned values.
        tuned: Options by the name of a method. Those that come with a size are for that size
            alone, and give it to the method where `names` has none.
        swept: Values to try of options, for the methods that have them. They win over tuned ones.

    Raises:
        UsageError: A name or an option is not valid, or tuned values fit no configuration.
    """
    if not names:
        raise UsageError(f"--methods is empty; name some of {', '.join(registry.METHODS)}.")
    swept = swept or {}
    offers = {name: Configuration.parse(name).having(values) for name, values in tuned.items()}
    chosen: dict[str, Configuration] = {}
    unused = dict.fromkeys(offers)
    for name in names:
        configuration = Configuration.parse(name)
        if offer := _best_offer(configuration, offers):
            values = dict(offers[offer].settings)
            if offers[offer].method is not configuration.method:
                values.pop("ensemble_size", None)
            configuration = configuration.having(values)
            unused.pop(offer, None)
        configuration = configuration.having(_applicable(settings, configuration.method))
        for each in configuration.varied(swept):
            each.build()
            chosen.setdefault(each.name, each)
    for option in swept:
        if option in settings:
            raise UsageError(f"--{option} is both set and swept; drop one.")
        if not (swept[option] and any(option in each.swept for each in chosen.values())):
            raise UsageError(
                f"--sweep={option} varies none of {', '.join(names)}; give it values, and see "
                "`sip17 train METHOD --help` for a method's options."
            )
    if unused:
        raise UsageError(
            f"--tuned has values for {offers[next(iter(unused))].name}, which nothing in the "
            "study would use; add it to --methods, or drop the file."
        )
    return list(chosen.values())


def describe(method: type[Method], settings: Settings) -> dict[str, Any]:
    """Returns every option of `method` for a folder's identity, with `unset` for an open one."""
    values = {f.name: settings.get(f.name, f.default) for f in dataclasses.fields(method)}
    # An open option that once had a fixed value keeps that one here, as older folders state it.
    as_then = settings.get("recipe") != "ub" and not settings.get("backbone")
    before = fields.values_before(method) if as_then else {}
    values = {name: before.get(name) if v is None else v for name, v in values.items()}
    if given := values["architecture"]:  # By its name, however it was given.
        values["architecture"] = plugins.find(Architecture, ARCHITECTURES, given).name  # type: ignore[type-abstract]
    return {name: "unset" if value is None else value for name, value in values.items()}


def describe_before(method: type[Method]) -> dict[str, Any]:
    """Returns what `describe` stands for in a folder from before an option existed."""
    return describe(method, fields.values_before(method))


def _typed(method: type[Method], name: str, value: Any) -> Any:
    """Reads text as the method's flag would, with `+` between the items of a list."""
    if not isinstance(value, str):
        return value
    is_list = typing.get_origin(fields.kinds(method)[name]) is tuple
    text = value.replace("+", ",") if is_list else value
    return flags.parse([f"--{name}={text}"], [method]).values[name]


def _as_name(value: Any) -> str:
    """Returns a value as part of a folder's name."""
    if isinstance(value, tuple | list):
        return "+".join(map(_as_name, value))
    return urllib.parse.quote(str(getattr(value, "name", value)), safe="")


def _applicable(settings: Settings, method: type[Method]) -> Settings:
    """Leaves out a shared choice that `method` makes for itself, as snapshots do their schedule."""

    def offers(cls: type[Method], name: str) -> bool:
        field = cls.__dataclass_fields__.get(name)
        return bool(field and settings[name] in (field.metadata.get("choices") or ()))

    return {k: v for k, v in settings.items() if offers(method, k) or not offers(Method, k)}  # type: ignore[type-abstract]


def _best_offer(wanted: Configuration, offers: Mapping[str, Configuration]) -> str | None:
    """Names the tuned values that fit: the method's own first, and then those of its members."""
    for candidate in (wanted, wanted.tuned_as()):
        size = candidate.settings.get("ensemble_size")
        sizes = {
            name: offer.settings.get("ensemble_size")
            for name, offer in offers.items()
            if offer.method is candidate.method
        }
        for acceptable in (size or candidate.size, None, *(() if size else sizes.values())):
            for name, offered in sizes.items():
                if offered == acceptable:
                    return name
    return None
