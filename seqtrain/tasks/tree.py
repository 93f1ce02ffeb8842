"""`seqtrain tree`."""

import logging
from pathlib import Path

from seqtrain.engines.loading import ModelToRun
from seqtrain.features.losses import check_skips
from seqtrain.graphs.tree import BiphoneStatistics, TreeSize, grow_tree
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.tasks.align import Aligner
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.outputs import hold, together
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)


@together()
def make_tree(to_run: ModelToRun, data_dir: Path, lang_dir: Path, new_lang_dir: Path, size: TreeSize) -> None:
    """Align the data, grow a tree, and write the lang directory again with it."""
    if new_lang_dir.resolve() == lang_dir.resolve():
        raise InputError(f"{lang_dir} is still needed by {to_run}; choose another folder for the tree")
    hold(new_lang_dir)
    tally = Tally()
    with to_run.open() as model:
        if model.front_end.settings.takes_waveform:
            raise InputError(f"a tree is grown on stored features, and {to_run} takes waveforms")
        data = DataDir(data_dir)
        aligner = Aligner(model, data, lang_dir)
        lang = aligner.lang
        with located(lang_dir):
            size.check_suits(lang.topology)
        statistics = BiphoneStatistics(lang.topology, model.front_end.dim)
        reader = model.reader(data)
        for key, alignment in aligner.each(to_run.outputs(model, data, tally), tally, to_run.threads):
            features = reader.read(key)
            if not isinstance(features, Skip):
                statistics.add(alignment.ids, features[:: model.stride][: len(alignment.ids)])
    check_skips(tally, data)

    tied = lang.with_tree(grow_tree(statistics, lang.phone_ids.get(lang.silence or ""), size))
    tied.check_target(new_lang_dir)
    tied.save(new_lang_dir)
    topology = tied.topology
    sizes = f"{topology.leaf_counts.sum()} leaves and {topology.pdf_of_id.max() + 1} pdfs"
    log.info("%s; wrote %s, with %s", tally, new_lang_dir, sizes)
