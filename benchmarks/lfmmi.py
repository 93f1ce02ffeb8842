"""LF-MMI's numerator and denominator, beside the function that `nnet3-chain-train` calls."""

import re
import shutil
from pathlib import Path

import numpy as np

from benchmarks.harness import Absent, Row, agreement, in_turn, timed
from benchmarks.programs import ROOT, enter_an4, kaldi, kaldi_prefix, matrices, shell
from seqtrain.criteria.lfmmi import LatticeFreeMmi
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.kaldi.writing import write_table
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.settings import SupervisionSettings
from seqtrain.supervision.sources import Sources
from seqtrain.util.files import read_keyed_lines


def built_peer(work):
    prefix = kaldi_prefix()
    if not (shutil.which("g++") and (prefix / "include/kaldi").is_dir()):
        raise Absent("it takes g++, and the headers of conda-forge's Kaldi")
    libraries = " ".join(f"-lkaldi-{name}" for name in ("chain", "cudamatrix", "fstext", "matrix", "util", "base"))
    shell(
        f"g++ -std=c++17 -O2 -w -DHAVE_OPENBLAS -DHAVE_CUDA=0 -DOPENFST_VER=10800 "
        f"-I{prefix}/include -I{prefix}/include/kaldi "
        f"{ROOT}/benchmarks/chain_peer.cc -o {work}/chain_peer -L{prefix}/lib -Wl,-rpath,{prefix}/lib "
        f"-Wl,--allow-shlib-undefined {libraries} -lfst"
    )
    return work / "chain_peer"


def large_set_up(folder):
    """A full biphone tree, and a 4-gram phone model of AN4's phones and of random ones."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    words = {word: i for i, word in read_symbols("lang/words.txt").items()}
    random = (f"random{i} {' '.join(map(str, rng.integers(1, 35, 100)))}\n" for i in range(3800))
    (folder / "phones").write_text(Path("exp/chain/phone_seqs.int").read_text() + "".join(random))
    text = read_keyed_lines("data/train/text").items()
    (folder / "text").write_text(
        "".join(f"{key} {' '.join(str(words[w]) for w in line.split())}\n" for key, line in text)
    )
    (folder / "shared").write_text("".join(f"{phone}\n" for phone in range(1, 35)))
    kaldi(f"""
        gmm-init-biphone --shared-phones={folder}/shared exp/chain/topo 13 {folder}/gmm {folder}/tree
        copy-transition-model {folder}/gmm {folder}/0.trans_mdl
        chain-est-phone-lm --num-extra-lm-states=5500 ark:{folder}/phones {folder}/lm.fst
        chain-make-den-fst {folder}/tree {folder}/0.trans_mdl {folder}/lm.fst \\
            {folder}/den.fst {folder}/normalization.fst
        compile-train-graphs --transition-scale=0 --self-loop-scale=0 {folder}/tree {folder}/gmm lang/L.fst \\
            ark:{folder}/text 'ark:| gzip > {folder}/fsts.1.gz'
    """)
    return folder


def row(work, peer, name, set_up, utterances, batch):
    """Kaldi needs one length in a minibatch, so each takes the length of its longest utterance."""
    kaldi(
        f"chain-make-num-fst-e2e {set_up}/0.trans_mdl {set_up}/normalization.fst "
        f"'ark:gunzip -c {set_up}/fsts.1.gz |' ark:{work}/numerators"
    )
    pdfs = read_transition_model(f"{set_up}/0.trans_mdl").num_pdfs
    rng = np.random.default_rng(0)
    lengths = {key: int(frames) // 3 for key, frames in read_keyed_lines("data/train/utt2num_frames").items()}
    keys = sorted(list(lengths)[:: len(lengths) // utterances][:utterances], key=lengths.get)
    batches = [keys[first : first + batch] for first in range(0, len(keys), batch)]
    scores = {key: rng.standard_normal((lengths[each[-1]], pdfs), np.float32) for each in batches for key in each}
    with write_table(work / "scores", MATRIX) as write:
        for key, x in scores.items():
            write(key, x)

    settings = SupervisionSettings(den_graph=f"{set_up}/den.fst", num_graphs=f"ark:{work}/numerators")
    sources = Sources(settings, Outputs(pdfs))
    criterion = LatticeFreeMmi(sources)
    calls = [
        ([scores[key] for key in each], [criterion.prepare(key, len(scores[key])) for key in each]) for each in batches
    ]

    def ours():
        return [result for call in calls for result in criterion.compute(*call)]

    def theirs():
        said = shell(f"{peer} {set_up}/den.fst ark:{work}/numerators ark:{work}/scores ark:{work}/derivatives {batch}")
        return float(re.search(r"^seconds (\S+)", said, re.MULTILINE)[1])

    theirs()
    agreed = agreement("gradients", [-each.grad for each in ours()], matrices(f"{work}/derivatives").values(), 1e-3)
    what = f"LF-MMI, {name} of {sources.denominator.num_arcs:,} arcs, {batch} at a time"
    return Row(what, "Kaldi's chain code", agreed, *in_turn(timed(ours), theirs, 5))


def beside_kaldi(work):
    enter_an4()
    peer = built_peer(work)
    for batch in 12, 32:
        yield row(work, peer, "AN4's bigram graph", "exp/chain_biphone", 480, batch)
        yield row(work, peer, "AN4's 4-gram graph", "exp/chain", 480, batch)
    yield row(work, peer, "a graph", large_set_up(work / "large"), 64, 32)
