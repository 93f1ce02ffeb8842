"""Commands that run a criterion on given scores."""

from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import say
from seqtrain.cli.options import Counts, JobOption, Scores, Supervision, named
from seqtrain.runtime.job import Job
from seqtrain.util.errors import InputError


@command("ark:scores.ark ark:grads.ark --criterion smbr --graph lang --text data/text")
def derivs(
    scores_rspec: Scores,
    derivs_wspec: Annotated[str, Argument(help="Where the gradients of the loss go.")],
    supervision: Supervision,
    losses: Annotated[str | None, named("Also write each utterance's loss.", "WSPEC")] = None,
    write_alignments: Annotated[str | None, named("With --graph: also write the alignments.", "WSPEC")] = None,
    write_lattices: Annotated[str | None, named("With --graph: also write the lattices.", "WSPEC")] = None,
    class_frame_counts: Counts = None,
    job: JobOption = None,
) -> None:
    """Write a criterion's derivatives for scores from any toolkit."""
    from seqtrain.tasks.derivs import SideOutputs, write_derivatives

    others = SideOutputs(losses, write_alignments, write_lattices)
    write_derivatives(scores_rspec, derivs_wspec, supervision.request(), others, class_frame_counts, Job.parse(job))


@command("ark:scores.ark --criterion focal:Focal --alignments ark:ali.ark")
def gradcheck(
    scores_rspec: Scores,
    supervision: Supervision,
    utterances: Annotated[int, Option(min=1, help="How many to check.")] = 5,
    tolerance: Annotated[float, Option(min=0, help="The largest relative error that passes.")] = 5e-3,
) -> None:
    """Test a criterion's gradient by finite differences."""
    from seqtrain.tasks.derivs import gradient_errors

    failed = []
    for key, error in gradient_errors(scores_rspec, supervision.request(), utterances):
        passes = error <= tolerance
        say(f"{key} {error:.2g} {'ok' if passes else 'WRONG'}")
        if not passes:
            failed.append(key)
    if failed:
        raise InputError(f"the gradient is not that of the loss for {', '.join(failed)}")
