"""`seqtrain build`."""

from collections.abc import Sequence
from pathlib import Path

from seqtrain.tasks.build.fine_tuning import FineTuning
from seqtrain.tasks.build.from_scratch import FromScratch
from seqtrain.tasks.build.inputs import BuildInputs, BuildOptions
from seqtrain.tasks.build.stages import Places, Stages
from seqtrain.tasks.build.verdict import Verdict
from seqtrain.util.errors import InputError
from seqtrain.util.files import write_text
from seqtrain.util.folders import held
from seqtrain.util.watcher import Watcher


def build(sources: Sequence[Path], folder: Path, options: BuildOptions, watch: Watcher) -> Verdict:
    """Start a build, or go on with the one in `folder`."""
    places = Places(folder)
    places.check_free()
    inputs = BuildInputs(sources, places.all_data, options)
    stages = Stages(folder)
    before, now = stages.record.network, inputs.of_the_network
    changes = [name for name in before | now if before.get(name) != now.get(name)]
    if changes and places.has_been_trained and not options.restart:
        advice = "Choose another folder, or give --restart to set its model aside"
        raise InputError(f"{folder} holds another build: {' and '.join(changes)} changed. {advice}")

    if not stages.record.network:
        stages.save()
    places.data.mkdir(exist_ok=True)
    with held(places.data):
        plan = (FineTuning if options.init else FromScratch)(inputs, places, watch)
        plan.run(stages, starts_afresh=bool(changes) or options.restart)
        verdict = plan.verdict()
        write_text(places.verdict, "".join(f"{line}\n" for line in verdict.lines()))
    return verdict
