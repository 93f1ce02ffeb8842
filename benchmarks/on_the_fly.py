"""An epoch of sMBR with lattices on the fly, from the CE model of egs/mini_librispeech, on its data at one speed."""

import shutil

from benchmarks.epochs import figure
from benchmarks.harness import Row, low_precision, timed
from benchmarks.programs import shell
from benchmarks.scaling import MEASURED, megabytes
from benchmarks.vocabulary import recipe_folder
from seqtrain.model.model_file import load_model

SEARCH = "--beam 12 --lattice-beam 6 --max-active 2000"  # the defaults of a search on the fly


def beside_ce_and_stored_lattices(work):
    recipe = recipe_folder()
    data = recipe / "data/one_speed"
    alike = f"--threads 1 --precision {low_precision()}"
    scale = f"--acoustic-scale {load_model(recipe / 'ce').outputs.acoustic_scale}"
    transitions = f"--transition-model {recipe}/lang/trans.mdl"
    (work / "plain.toml").write_text("training = { epochs = 1, valid_share = 0.0 }")
    logs = []

    def epoch(flags):
        shutil.rmtree(work / "exp", ignore_errors=True)
        command = f"seqtrain train {data} {work}/exp --init {recipe}/ce --config {work}/plain.toml {alike} {flags}"
        logs.append(shell(f"{MEASURED} {command}"))

    def on_stored_lattices():
        shell(f"""
            seqtrain lm {data} {work}/unigram.arpa --order 1
            seqtrain graph {recipe}/lang {work}/weak --lm {work}/unigram.arpa
            seqtrain align {recipe}/ce {data} {recipe}/lang {work}/stored {alike}
            seqtrain decode {recipe}/ce {data} {work}/stored --graph {work}/weak --lattices {alike} {scale} {SEARCH}
        """)
        tables = f"--alignments ark:{work}/stored/ali.gz --lattices ark:{work}/stored/lat.gz"
        epoch(f"--criterion smbr --silence-phones 1 {scale} {transitions} {tables}")

    ours = timed(lambda: epoch(f"--criterion smbr --graph {recipe}/graph"))()
    ce = timed(lambda: epoch(f"--criterion ce {transitions} --alignments ark:{recipe}/ali/train_sp/ali.gz"))()
    stored = timed(on_stored_lattices)()
    name = "An sMBR epoch on the fly"
    sizes = [f"{megabytes(log):,.0f}" for log in logs]
    losses = f"losses {figure('train loss', logs[0]):.3f} and {figure('train loss', logs[2]):.3f}"
    yield Row(name, "a CE epoch", f"{sizes[0]} and {sizes[1]} MB", (ours,), (ce,))
    yield Row(name, "making lattices, and an epoch on them", losses, (ours,), (stored,))
