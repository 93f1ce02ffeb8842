"""The files beside an nnet1 network that say how Kaldi's scripts prepare its features."""

from collections.abc import Mapping
from pathlib import Path

from seqtrain.util.errors import InputError
from seqtrain.util.files import read_text

_TRUE = "true", "t", "1", ""


def cmvn_beside(folder: Path) -> str | None:
    """Give `none`, `mean` or `mean-var`, if a file tells."""
    if _options(folder / "online_cmvn_opts"):
        raise InputError(f"{folder / 'online_cmvn_opts'}: online CMVN cannot be imported; choose another with --cmvn")
    path = folder / "cmvn_opts"
    options = _options(path)
    if options is None and (folder / "norm_vars").exists():  # as older scripts left it
        options = {"--norm-vars": read_text(folder / "norm_vars").strip()}
    if options is None:
        return None
    _check_known(path, options, {"--norm-means", "--norm-vars"}, "--cmvn")
    if not options or options.get("--norm-means", "true").lower() not in _TRUE:
        return "none"
    return "mean-var" if options.get("--norm-vars", "false").lower() in _TRUE else "mean"


def deltas_beside(folder: Path) -> int | None:
    """Give the order of the deltas, if a file tells."""
    path = folder / "delta_opts"
    options = _options(path)
    if options is None and (folder / "delta_order").exists():
        path = folder / "delta_order"
        options = {"--delta-order": read_text(path).strip()}
    if options is None:
        return None
    _check_known(path, options, {"--delta-order", "--delta-window"}, "--deltas")
    order = options.get("--delta-order", "2") if options else "0"
    if not order.isdecimal() or options.get("--delta-window", "2") != "2":
        raise InputError(f"{path}: only deltas of a whole order, with a window of 2, can be imported")
    return int(order)


def _options(path: Path) -> dict[str, str] | None:
    if not path.exists():
        return None
    parts = (word.partition("=") for word in read_text(path).split())
    return {name.replace("_", "-"): value for name, _, value in parts}


def _check_known(path: Path, options: Mapping[str, str], known: set[str], flag: str) -> None:
    if unknown := options.keys() - known:
        raise InputError(f"{path}: its option {min(unknown)} cannot be imported; to go without it, give {flag}")
