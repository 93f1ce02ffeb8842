"""Finding criteria by name, and building them with their options."""

import inspect
import math
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any

from seqtrain.criteria.objective import Term
from seqtrain.data.sources import FILE_OPTIONS, Sources, flag
from seqtrain.util.errors import InputError, located
from seqtrain.util.plugins import blamed_on, named_object
from seqtrain.util.settings import convert

GROUP = "seqtrain.criteria"

Options = Mapping[str, Any]


def parse_mixture(text: str | None) -> dict[str, float]:
    """`mmi,ce=0.1` gives each criterion's weight. The first is the main one."""
    if not text:
        raise InputError(f"give --criterion: one of {', '.join(registered())}, or module:attr")
    weights = {}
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


def registered() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def _factory(name: str) -> Any:
    with blamed_on(f"criterion {name}"):
        if ":" in name:
            return named_object(name)
        if name not in registered():
            raise InputError(f"unknown criterion `{name}`: use one of {', '.join(registered())}, or module:attr")
        return entry_points(group=GROUP)[name].load()


def build_terms(sources: Sources, options: Mapping[str, Options], flags: Options, defaults: Options) -> list[Term]:
    """`options` are by criterion. `flags` override them and `defaults` yield to them, wherever they apply."""
    weights = parse_mixture(sources.settings.criterion)
    if strays := options.keys() - weights.keys() - set(registered()):
        raise InputError(f"[criteria.{min(strays)}] has options for a criterion that is not in use")
    factories = {name: _factory(name) for name in weights}
    parameters = {name: _parameters(name, factory) for name, factory in factories.items()}

    unused = [option for option in flags if not any(option in each for each in parameters.values())]
    read = {option for factory in factories.values() for option in getattr(factory, "reads", FILE_OPTIONS)}
    unused += [option for option in FILE_OPTIONS if getattr(sources.settings, option) and option not in read]
    if unused:
        raise InputError(f"{flag(unused[0])} does not apply to --criterion {sources.settings.criterion}")

    terms = []
    for name, weight in weights.items():
        fallback, forced = ({k: v for k, v in each.items() if k in parameters[name]} for each in (defaults, flags))
        arguments = _arguments(name, parameters[name], {**fallback, **options.get(name, {}), **forced})
        terms.append(Term(name, weight, _build(name, factories[name], sources, parameters[name], arguments), arguments))
    return terms


def is_criterion(candidate: object) -> bool:
    return not isinstance(candidate, type) and hasattr(candidate, "prepare") and hasattr(candidate, "compute")


def _parameters(name: str, factory: Any) -> Mapping[str, inspect.Parameter]:
    with blamed_on(f"criterion {name}"):
        return {} if is_criterion(factory) else inspect.signature(factory, eval_str=True).parameters


def _arguments(name: str, parameters: Mapping[str, inspect.Parameter], given: Options) -> dict[str, Any]:
    """Each option is checked against its parameter's annotation."""
    named = {k: v for k, v in parameters.items() if k != "sources" and v.kind not in (v.VAR_KEYWORD, v.VAR_POSITIONAL)}
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments = {option: parameter.default for option, parameter in named.items()} | dict(given)
    for option, value in arguments.items():
        with located(f"criterion {name}", option):
            if value is inspect.Parameter.empty:
                raise InputError(f'it has no default; set it under [criteria."{name}"]')
            if option not in named and not takes_any:
                raise InputError(f"unknown key; the options are: {', '.join(named) or 'none'}")
            if option in given and option in named and named[option].annotation is not inspect.Parameter.empty:
                arguments[option] = convert(value, named[option].annotation)
    return arguments


def _build(
    name: str, factory: Callable[..., Any], sources: Sources, parameters: Mapping[str, Any], arguments: Options
) -> Any:
    with blamed_on(f"criterion {name}"):
        extra = {"sources": sources} if "sources" in parameters else {}
        criterion = factory if is_criterion(factory) else factory(**extra, **arguments)
    if not is_criterion(criterion):
        raise InputError(f"criterion {name}: it needs the methods `prepare` and `compute`")
    return criterion
