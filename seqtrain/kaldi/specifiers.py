"""Read and write specifiers, such as `ark,t:-` and `ark,scp:feats.ark,feats.scp`."""

import glob
import os
import re
from dataclasses import dataclass

from seqtrain.util.errors import InputError

# Tables are joined by key, so what `s`, `cs` and `o` promise about order is accepted and not needed.
_READ_OPTIONS = {"b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"}
_WRITE_OPTIONS = {"b", "t", "f", "nf", "p"}


@dataclass(frozen=True)
class ReadSpecifier:
    is_script: bool
    name: str
    permissive: bool

    def files(self) -> list[str]:
        """List the files that a pattern such as `lat.*.gz` stands for, with job 2 before job 10."""
        if self.name.endswith("|") or os.path.lexists(self.name) or not re.search(r"[*?\[]", self.name):
            return [self.name]
        if not (found := glob.glob(self.name)):  # noqa: PTH207
            raise InputError(f"{self.name}: no file matches")
        return sorted(found, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name))


@dataclass(frozen=True)
class WriteSpecifier:
    archive: str | None
    script: str | None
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


def parse_read(specifier: str) -> ReadSpecifier:
    """Parse a read specifier. A bare file name is an archive, unless it ends in `.scp`."""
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
