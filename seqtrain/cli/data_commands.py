"""`seqtrain data`: commands that make data directories."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from seqtrain.cli.app import command_group
from seqtrain.cli.options import MaxSkipped, named, plain
from seqtrain.util.tally import MAX_SKIPPED

data_command = command_group("data", "Import a corpus as a data directory, or split, subset and combine some.")

Source = Annotated[Path, Argument(metavar="DATA_DIR", help="A data directory.")]
Target = Annotated[Path, Argument(metavar="NEW_DIR", help="The data directory to write.")]

Case = StrEnum("Case", {"upper_case": "upper", "lower_case": "lower", "usual": "usual"})


class CorpusFormat(StrEnum):
    lhotse = "lhotse"
    nemo = "nemo"
    common_voice = "common-voice"
    librispeech = "librispeech"
    audiofolder = "audiofolder"
    files = "files"
    kaldi = "kaldi"


@data_command("recordings data/all --case lower --strip-punctuation")
def import_(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Manifests, or folders of audio.")],
    target: Target,
    kind: Annotated[CorpusFormat | None, Option("--format", help="[default: as the sources show]")] = None,
    case: Annotated[
        Case | None, Option(help="Put the transcripts in this case, or in the one that most of their letters have.")
    ] = None,
    strip_punctuation: Annotated[
        bool, Option("--strip-punctuation", help="Remove it, and tags such as <COMMA>.")
    ] = False,
    language: Annotated[str | None, named("Spell out numbers in it, and follow its rules of case.", "CODE")] = None,
    max_skipped: MaxSkipped = MAX_SKIPPED,
) -> None:
    """List recordings with transcripts or subtitles, or a corpus of lhotse, NeMo, Common Voice and others."""
    from seqtrain.corpora.text_form import TextForm
    from seqtrain.tasks.data import import_corpus

    form = TextForm(plain(case), strip_punctuation, language)
    import_corpus(sources, target, form, plain(kind), max_skipped).lists.write(target)


@data_command("data/all data/train data/dev --share 0.1")
def split(
    source: Source,
    rest: Annotated[Path, Argument(metavar="TRAIN_DIR", help="For most speakers.")],
    held_out: Annotated[Path, Argument(metavar="HELD_OUT_DIR", help="For the others.")],
    share: Annotated[float, Option(help="Of the utterances, to hold out.")] = 0.1,
    seed: int = 0,
    by_utterance: Annotated[bool, Option("--by-utterance", help="Let speakers be on both sides.")] = False,
) -> None:
    """Divide a data directory in two, with no speaker on both sides."""
    from seqtrain.tasks.data import split_data

    if not 0 < share < 1:
        raise BadParameter("expected a number between 0 and 1", param_hint="--share")
    split_data(source, rest, held_out, share, seed, by_utterance)


@data_command("data/train data/few --first 100")
def subset(
    source: Source,
    target: Target,
    keep: Annotated[Path | None, named("Only the utterances that start its lines.", "FILE")] = None,
    drop: Annotated[Path | None, named("Not the utterances that start its lines.", "FILE")] = None,
    speakers: Annotated[Path | None, named("Only the speakers that start its lines.", "FILE")] = None,
    first: Annotated[int | None, Option(min=1, help="At most so many utterances.")] = None,
    root: Annotated[Path | None, named("Where relative paths in the scp files start from.", "DIR")] = None,
) -> None:
    """Copy some or all of a data directory's lists."""
    from seqtrain.tasks.data import Choice, subset_data

    subset_data(source, target, Choice(keep, drop, speakers, first), root)


@data_command("data/books data/talks data/all")
def combine(sources: Annotated[list[Path], Argument(metavar="DATA_DIR...")], target: Target) -> None:
    """Join data directories into one."""
    from seqtrain.tasks.data import combine_data

    combine_data(sources, target)
