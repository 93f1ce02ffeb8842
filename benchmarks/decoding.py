"""Decoding AN4's test set from log-likelihoods on disk, and reading compressed features."""

from benchmarks.harness import Row, agreement, in_turn, timed
from benchmarks.programs import enter_an4, kaldi, log_likelihoods, matrices
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.lattices import LATTICE, from_lattice
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.kaldi.writing import write_table

MODEL = "exp/dnn/final.mdl"
GRAPH = "exp/tri1/graph/HCLG.fst"


def decode(scores, lattices):
    search = BeamSearch(read_graph(GRAPH), read_transition_model(MODEL).pdf, SearchSettings(0.1, 13.0, 7000))
    with write_table("ark:/dev/null", LATTICE) as write:
        for key, x in read_table(str(scores), MATRIX):
            found = search.decode(x, lattice=lattices)
            if lattices:
                write(key, from_lattice(found.lattice))
            yield found.words


def search_beside_kaldi(work):
    scores = log_likelihoods(work, "test")
    names = read_symbols("lang/words.txt")

    def spelled(words):
        return [names[word].replace("OH", "O") for word in words]  # the two sound the same, and cost the same

    for what, program, lattices, target in (
        ("best paths", "decode-faster-mapped", False, 1.2),
        ("lattices", "latgen-faster-mapped", True, 2),
    ):
        command = (
            f"{program} --acoustic-scale=0.1 --beam=13 --max-active=7000 {'--lattice-beam=8' * lattices} "
            f"{MODEL} {GRAPH} ark:{scores} {'ark:/dev/null' * lattices} ark:{work}/words"
        )
        kaldi(command)
        expected = [spelled(words) for _, words in read_table(f"{work}/words", INT_VECTOR)]
        assert [spelled(words) for words in decode(scores, lattices)] == expected
        ours = timed(lambda lattices=lattices: list(decode(scores, lattices)))
        seconds = in_turn(ours, timed(lambda command=command: kaldi(command)), 3)
        yield Row(f"Decoding the test set, {what}", program, target, "the same words", *seconds)


def reading_beside_kaldi(work):
    """AN4's features twenty times over, so that the start of Kaldi's process counts for little."""
    enter_an4()
    archive = work / "compressed.ark"
    with archive.open("wb") as copies:
        for copy in range(20):
            kaldi(f"sed 's/^/{copy}-/' data/train/feats.scp | copy-feats --compress=true scp:- ark:{work}/copy.ark")
            copies.write((work / "copy.ark").read_bytes())
    kaldi(f"copy-feats ark:{work}/copy.ark ark:{work}/plain.ark")
    agreed = agreement("values", *(matrices(f"{work}/{name}.ark").values() for name in ("copy", "plain")), 1e-4)
    ours = timed(lambda: sum(1 for _ in read_table(str(archive), MATRIX)))
    theirs = timed(lambda: kaldi(f"copy-feats ark:{archive} ark:/dev/null"))
    yield Row("Reading compressed features", "copy-feats", 1, agreed, *in_turn(ours, theirs, 7))
