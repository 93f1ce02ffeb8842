"""Finding criteria by name, and building them with their options."""

import inspect
import math
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from inspect import Parameter

from seqtrain.criteria.adapter import as_criterion, is_criterion
from seqtrain.criteria.protocol import Criterion
from seqtrain.criteria.term import Term
from seqtrain.supervision.options import FILE_OPTIONS
from seqtrain.supervision.sources import Sources
from seqtrain.util.errors import InputError, flag, located
from seqtrain.util.plugins import blamed_on, named_object
from seqtrain.util.settings import Table, as_recorded, convert

GROUP = "seqtrain.criteria"

Options = Mapping[str, object]


def registered() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def is_built_in(name: str) -> bool:
    return {each.module.partition(".")[0] for each in entry_points(group=GROUP, name=name)} == {"seqtrain"}


def parse_mixture(text: str | None) -> dict[str, float]:
    """Read `mmi,ce=0.1` as each criterion's weight. The first is the main one."""
    if not text:
        raise InputError(f"give --criterion: one of {', '.join(registered())}, or module:attr")
    weights: dict[str, float] = {}
    for item in text.split(","):
        name, equals, number = (part.strip() for part in item.partition("="))
        try:
            weight = float(number) if equals else 1.0
        except ValueError:
            weight = math.nan
        if not name or name in weights or not 0 <= weight < math.inf:
            raise InputError(f"--criterion {text}: expected NAME or NAME=WEIGHT for each criterion, as in mmi,ce=0.1")
        weights[name] = weight
    if not any(weights.values()):
        raise InputError(f"--criterion {text}: every weight is zero")
    return {name: weight for name, weight in weights.items() if weight}


def main_class(mixture: str | None) -> type[Criterion[object]]:
    """Find the main criterion's class, for what it declares. One that does not inherit declares nothing."""
    target = _Factory(next(iter(parse_mixture(mixture)))).target
    return target if isinstance(target, type) and issubclass(target, Criterion) else Criterion


def build_terms(
    sources: Sources, options: Table, flags: Options, defaults: Options, recorded: Table | None = None
) -> list[Term]:
    """Build the criteria that `sources` names. `options`, and those that a stopped run `recorded`, are by criterion.

    `flags` override both and `defaults` yield to both, wherever they apply.
    """
    weights = parse_mixture(sources.settings.criterion)
    if strays := options.keys() - weights.keys() - set(registered()):
        raise InputError(f"[criteria.{min(strays)}] has options for a criterion that is not in use")
    factories = [_Factory(name) for name in weights]
    _refuse_unused(sources, factories, flags)

    terms = []
    for factory in factories:
        base = factory.those_it_takes(defaults)
        base |= factory.other_than_default((recorded or {}).get(factory.name, {}), base)
        given = {**base, **options.get(factory.name, {}), **factory.those_it_takes(flags)}
        terms.append(factory.build(sources, weights[factory.name], given))
    return terms


class _Factory:
    """What a criterion's name stands for: a class or a function that makes it, or else the criterion itself."""

    def __init__(self, name: str) -> None:
        self.name = name
        with blamed_on(f"criterion {name}"):
            self.target = named_object(name) if ":" in name else _entry_point(name)
            is_built = is_criterion(self.target)
            self._parameters = {} if is_built else dict(inspect.signature(self.target, eval_str=True).parameters)
        self.reads: tuple[str, ...] = getattr(self.target, "reads", FILE_OPTIONS)

    def those_it_takes(self, options: Options) -> dict[str, object]:
        return {name: value for name, value in options.items() if name in self._parameters}

    def other_than_default(self, recorded: Options, defaults: Options) -> dict[str, object]:
        """A default that has not changed is taken as it is, since JSON may have lost its type."""
        usual = as_recorded({name: each.default for name, each in self._options().items()} | dict(defaults))
        return {name: value for name, value in recorded.items() if name not in usual or value != usual[name]}

    def build(self, sources: Sources, weight: float, given: Options) -> Term:
        defaults = {name: parameter.default for name, parameter in self._options().items()}
        arguments = defaults | {name: self._checked(name, value) for name, value in given.items()}
        for name, value in arguments.items():
            if value is Parameter.empty:
                raise InputError(
                    f'criterion {self.name}: {name}: it has no default; set it under [criteria."{self.name}"]'
                )

        with blamed_on(f"criterion {self.name}"):
            extra = self.those_it_takes({"sources": sources})
            built = self.target if is_criterion(self.target) else self.target(**extra, **arguments)
        if not is_criterion(built):
            raise InputError(f"criterion {self.name}: it needs the methods `prepare` and `compute`")
        return Term(self.name, weight, as_criterion(built), arguments, defaults)

    def _options(self) -> dict[str, Parameter]:
        variadic = Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL
        return {
            name: each for name, each in self._parameters.items() if name != "sources" and each.kind not in variadic
        }

    def _checked(self, name: str, value: object) -> object:
        """Convert an option to the type of its parameter's annotation."""
        options = self._options()
        with located(f"criterion {self.name}", name):
            if name in options:
                annotation = options[name].annotation
                return value if annotation is Parameter.empty else convert(value, annotation)
            if any(each.kind == Parameter.VAR_KEYWORD for each in self._parameters.values()):
                return value
            raise InputError(f"unknown key; the options are: {', '.join(options) or 'none'}")


def _entry_point(name: str) -> Callable[..., object]:
    if name not in registered():
        raise InputError(f"unknown criterion `{name}`: use one of {', '.join(registered())}, or module:attr")
    return entry_points(group=GROUP)[name].load()


def _refuse_unused(sources: Sources, factories: list[_Factory], flags: Options) -> None:
    taken = {option for factory in factories for option in (*factory.those_it_takes(flags), *factory.reads)}
    given_files = [option for option in FILE_OPTIONS if getattr(sources.settings, option)]
    for option in (*flags, *given_files):
        if option not in taken:
            raise InputError(f"{flag(option)} does not apply to --criterion {sources.settings.criterion}")
