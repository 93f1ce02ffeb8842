"""Read and write specifiers, such as `ark,t:-` and `ark,scp:feats.ark,feats.scp`."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from seqtrain.kaldi.filenames import FileName
from seqtrain.util.errors import InputError

# Tables are joined by key, so what `s`, `cs` and `o` promise about order is accepted and not needed.
_READ_OPTIONS = {"b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"}
_WRITE_OPTIONS = {"b", "t", "f", "nf", "p"}


@dataclass(frozen=True)
class ReadSpecifier:
    is_script: bool
    name: FileName
    permissive: bool = False

    def files(self) -> list[FileName]:
        """List the files that a pattern such as `lat.*.gz` stands for, with job 2 before job 10."""
        name = self.name
        if isinstance(name, Path) or name.endswith("|") or os.path.lexists(name) or not re.search(r"[*?\[]", name):
            return [name]
        if not (found := glob.glob(name)):  # noqa: PTH207
            raise InputError(f"{name}: no file matches")
        found.sort(key=lambda each: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), each))
        return list(map(Path, found))


@dataclass(frozen=True)
class WriteSpecifier:
    archive: FileName | None
    script: FileName | None
    binary: bool = True
    permissive: bool = False


def _split(specifier: str) -> tuple[list[str], str]:
    head, colon, name = specifier.partition(":")
    options = [option.strip() for option in head.split(",")]
    return (options, name.strip()) if colon and {"ark", "scp"} & set(options) else ([], specifier.strip())


def is_specifier(text: str) -> bool:
    return bool(_split(text)[0])


def _check(specifier: str, options: list[str], allowed: set[str], name: str) -> None:
    if unknown := set(options) - allowed - {"ark", "scp"}:
        raise InputError(f"{specifier}: unknown option `{min(unknown)}`; known are {', '.join(sorted(allowed))}")
    if not name:
        raise InputError(f"`{specifier}` names no file")


def parse_read(specifier: FileName | ReadSpecifier) -> ReadSpecifier:
    """Parse a read specifier. A bare file name or a path is an archive, unless it ends in `.scp`."""
    if isinstance(specifier, ReadSpecifier):
        return specifier
    if isinstance(specifier, Path):
        return ReadSpecifier(specifier.suffix == ".scp", specifier)
    options, name = _split(specifier)
    _check(specifier, options, _READ_OPTIONS, name)
    if "ark" in options and "scp" in options:
        raise InputError(f"{specifier}: read either `ark:` or `scp:`, not both")
    return ReadSpecifier("scp" in options if options else name.endswith(".scp"), name, "p" in options)


def parse_write(specifier: str) -> WriteSpecifier:
    options, name = _split(specifier)
    if not options:
        raise InputError(f"`{specifier}` is not a write specifier; try ark:{specifier} or ark,t:{specifier}")
    _check(specifier, options, _WRITE_OPTIONS, name)
    binary = "t" not in options
    permissive = "p" in options
    if "scp" not in options:
        return WriteSpecifier(name, None, binary, permissive)
    if "ark" not in options:
        return WriteSpecifier(None, name, binary, permissive)
    archive, _, script = name.partition(",")
    if options.index("scp") < options.index("ark") or not script or archive == script:
        raise InputError(f"{specifier}: expected ark,scp:ARCHIVE,SCRIPT")
    if archive == "-" or archive.startswith("|") or archive.endswith(".gz"):
        raise InputError(f"{specifier}: a script can only point into a plain file")
    return WriteSpecifier(archive, script, binary, permissive)
