"""The options of a search: the flags of `decode` and `transcribe`, and the keywords of `Recogniser.load`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from seqtrain.util.errors import InputError, flag, located

BEAM_OPTIONS = "acoustic_scale", "insertion_penalty", "beam", "max_active", "lattice_beam"
_WITH_A_GRAMMAR = {"grammar", "strictness", "graph", "beam_size"}


@dataclass(frozen=True)
class SearchOptions:
    """None means "not given". The model may have its own."""

    graph: Annotated[
        str | None, Option(metavar="GRAPH", help="A graph folder, or an FST. A tuned or a CTC model needs none.")
    ] = None
    hotwords: Annotated[Path | None, Option(metavar="FILE", help="Names and terms to favour, one on each line.")] = None
    lm: Annotated[
        str | None, Option(metavar="FILE", help="A language model in the place of the graph's; with no graph, or text.")
    ] = None
    grammar: Annotated[Path | None, Option(metavar="FILE", help="Give only its sentences, and reject all else.")] = None
    strictness: Annotated[float | None, Option(help="With --grammar: a higher one rejects more. [default: 1]")] = None
    beam_size: Annotated[int | None, Option(help="With no graph: keep so many prefixes, and not only the best.")] = None
    adapt: Annotated[
        bool, Option("--adapt", help="Train an LF-MMI model on each speaker's own hypotheses, and search again.")
    ] = False
    acoustic_scale: Annotated[float | None, Option(help="[default: the model's]")] = None
    insertion_penalty: Annotated[float | None, Option(help="A cost for each word. [default: the model's]")] = None
    blank_penalty: Annotated[float | None, Option(help="A cost for each blank. [default: the model's]")] = None
    beam: Annotated[float | None, Option(help="[default: 16]")] = None
    max_active: Annotated[int | None, Option(help="[default: 7000]")] = None
    lattice_beam: Annotated[float | None, Option(help="[default: 8]")] = None
    blank_margin: Annotated[
        float | None, Option(help="Pass over frames whose blank leads by this log ratio. [default: 10]")
    ] = None
    words: Annotated[
        Path | None, Option(metavar="words.txt", help="Names for the output numbers. [default: beside the graph]")
    ] = None
    old_lm: Annotated[str | None, Option(metavar="ARPA", help="With --lm: the graph's. [default: beside it]")] = None
    transition_model: Annotated[str | None, Option(metavar="FILE", help="Maps the graph's labels to pdfs.")] = None

    def __post_init__(self) -> None:
        from seqtrain.decoding.beam_search import Penalty, SearchSettings
        from seqtrain.decoding.prefix_search import PrefixCount
        from seqtrain.util.settings import Positive, convert

        convert(self.given(*BEAM_OPTIONS), SearchSettings)
        for name, kind in (
            ("blank_penalty", Penalty),
            ("blank_margin", Positive),
            ("beam_size", PrefixCount),
            ("strictness", Positive),
        ):
            with located(name):
                convert(getattr(self, name), kind | None)
        if self.strictness and not self.grammar:
            raise InputError("--strictness needs --grammar")
        if self.grammar and (others := self.given().keys() - _WITH_A_GRAMMAR):
            raise InputError(f"{flag(min(others))} does not go with --grammar")
        if self.graph and self.beam_size:
            raise InputError("--beam-size is for a search with no --graph; in a graph, --max-active limits the search")

    def given(self, *names: str) -> dict[str, object]:
        """List those of these options that are set, or with no names all that are."""
        values = {name: getattr(self, name) for name in names or vars(self)}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    @property
    def folder(self) -> Path:
        """The graph's, which may have its words, its lexicon and its language model."""
        graph = Path(self.graph or "")
        return graph if graph.is_dir() else graph.parent
