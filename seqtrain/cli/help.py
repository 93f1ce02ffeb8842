"""`--help`: commands in the order of the work, and a command's flags in groups, after those of its examples."""

from typing import TYPE_CHECKING

from typer.core import TyperCommand, TyperGroup

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

_SECTIONS = {
    "Start here": "build demo",
    "Prepare the data": "data features lang tree lm graph validate",
    "Train": "train evaluate report",
    "Bring a model in, or take it out": "import-hf import-nnet1 export export-hf",
    "Recognise and score": "transcribe decode tune align rescore score forward",
    "Use a criterion with another toolkit": "derivs gradcheck",
    "Look at files": "info copy",
    "Learn from text": "embed neighbours topics",
}
_USUAL = "Usual options"
_OTHER = "More options"
_GROUPS = {
    "The network and the schedule": "subsampling speeds learning-rate patience seed",
    "Fine-tuning": "new-output output-learning-rate top-layers freeze freeze-steps init-output",
    "The units of CTC": "units num-pieces bpe-model lexicon labels text word-separator",
    "The search": "graph-lm beam-size adapt nbest beam max-active lattice-beam blank-margin",
    "Weights": "acoustic-scale lm-scale insertion-penalty blank-penalty",
    "Kaldi's files": "alignments lattices transition-model den-graph num-graphs normalization-graph num-outputs words",
    "The criteria": "silence-phones boost max-silence drop-frames drop-by one-silence-class leaky-hmm output-l2",
    "Speed and memory": "threads device precision job streams chunk-frames update bmuf",
    "Checks and safety": "max-skipped max-dropped allow-commands no-pipes traceback help",
}
_FEW_FLAGS = 20  # a command with no more has only the last group


class Sections(TyperGroup):
    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items() if ctx.parent is None else [("Commands", " ".join(self.commands))]:
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self.commands[name].help or "") for name in names.split()])


class GroupedFlags(TyperCommand):
    """Its epilog has the arguments of an example on each line."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        with formatter.section("Examples"):
            for example in str(self.epilog).splitlines():
                formatter.write(f"  {ctx.command_path} {example}\n")
        groups = list(_GROUPS.items())[0 if len(self.params) > _FEW_FLAGS else -1 :]
        title_of = {f"--{name}": title for title, names in groups for name in names.split()}
        title_of |= dict.fromkeys(str(self.epilog).split(), _USUAL)
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", _USUAL, _OTHER, *_GROUPS)}
        for each in self.get_params(ctx):
            title = next((title_of[name] for name in each.opts if name in title_of), _OTHER)
            rows["Arguments" if each.param_type_name == "argument" else title] += filter(
                None, [each.get_help_record(ctx)]
            )
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title])

    def format_epilog(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        pass
