"""`seqtrain build`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import progress, say
from seqtrain.cli.messages import keep_warnings_in
from seqtrain.cli.options import Device, Threads, named


@command(
    "recordings exp --language en-us",
    "recordings exp --language de --lm-text books.txt --quick",
    "recordings exp --init nvidia/parakeet-tdt-0.6b-v3",
    "videos exp --language en-us --teacher nvidia/parakeet-tdt-0.6b-v3",
)
def build(
    corpus: Annotated[list[Path], Argument(metavar="CORPUS...", help="Whatever `data import` takes.")],
    exp_dir: Annotated[Path, Argument(help="The folder of the recogniser. A stopped build in it goes on.")],
    threads: Threads,
    init: Annotated[Path | None, named("Fine-tune this pretrained model, or this one of the hub.", "MODEL")] = None,
    teacher: Annotated[Path | None, named("It labels the audio that has no transcript.", "MODEL")] = None,
    language: Annotated[str | None, named("espeak-ng pronounces the words. [default: letters]", "CODE")] = None,
    lm_text: Annotated[Path | None, named("More text for the language model, a sentence a line.", "FILE")] = None,
    lm: Annotated[Path | None, named("A language model that is ready.", "ARPA")] = None,
    lexicon: Annotated[Path | None, named("Pronunciations. Only those that it lacks are made.", "FILE")] = None,
    quick: Annotated[bool, Option("--quick", help="Train for minutes, and make more errors.")] = False,
    config: Annotated[Path | None, named("Settings for `train`, in TOML.", "FILE")] = None,
    device: Annotated[Device, Option(help="Where it trains.")] = Device.cpu,
    restart: Annotated[bool, Option("--restart", help="Set aside the model in EXP_DIR, and start afresh.")] = False,
) -> None:
    """Make a recogniser from recordings and their transcripts, and say how good it is."""
    from seqtrain.tasks.build.inputs import BuildOptions
    from seqtrain.tasks.build.sequence import build

    options = BuildOptions(
        language, lm_text, lm, lexicon, quick, config, threads, restart, init, device == Device.cuda, teacher
    )
    keep_warnings_in(exp_dir, "build")
    with progress() as watch:
        verdict = build(corpus, exp_dir, options, watch)
    for line in verdict.lines():
        say(line)
