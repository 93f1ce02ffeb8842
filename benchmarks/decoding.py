"""Decoding AN4 from its features, and reading compressed features. Both sides are whole commands."""

from benchmarks.harness import Row, agreement
from benchmarks.programs import (
    commands_in_turn,
    enter_an4,
    imported_model,
    kaldi,
    matrices,
    normalised,
    repeated,
    shell,
)
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.kaldi.transcripts import read_transcripts

MODEL = "exp/dnn/final.mdl"
GRAPH = "exp/tri1/graph/HCLG.fst"
SCORER = (
    "nnet-forward --use-gpu=no --apply-log=true --feature-transform=exp/dnn/final.feature_transform "
    "--class-frame-counts=exp/dnn/ali_train_pdf.counts exp/dnn/final.nnet"
)


def words_in(path):
    """O and OH sound the same and cost the same, so either may win."""
    names = read_symbols("lang/words.txt")
    text = read_transcripts(path)
    return {key: [names[int(word)].replace("OH", "O") for word in words] for key, words in text.items()}


def search_beside_kaldi(work):
    """The 948 training utterances, so that starting counts for little."""
    model = imported_model(work)
    (work / "HCLG.fst").write_bytes((enter_an4() / GRAPH).read_bytes())  # away from words.txt, for numbers
    search = "--acoustic-scale=0.1 --beam=13 --max-active=7000"
    scores = f"{normalised('data/train')} | add-deltas ark:- ark:- | {SCORER} ark:- ark:-"
    decode = f"seqtrain decode {model} data/train {work}/out --graph {work}/HCLG.fst --transition-model {MODEL}"
    decode += " --precision float32"  # as Kaldi's, so that the words can be compared
    for what, our_flags, program, their_outputs in (
        ("best paths", "", "decode-faster-mapped", ""),
        ("lattices", "--lattices", "latgen-faster-mapped --lattice-beam=8", f"'ark:| gzip > {work}/lat.gz'"),
    ):
        ours = f"{decode} {search} {our_flags} --threads 1"
        theirs = f"{scores} | {program} {search} {MODEL} {GRAPH} ark:- {their_outputs} ark,t:{work}/words"
        shell(ours)
        kaldi(theirs)
        expected = words_in(work / "words")
        same = sum(words == expected[key] for key, words in words_in(work / "out/text").items())
        assert same >= 0.99 * len(expected)
        agreed = f"the same words in {same} of {len(expected)}"
        peer = f"nnet-forward, {program.split()[0]}"
        yield Row(f"`decode` on 42 minutes, {what}", peer, agreed, *commands_in_turn(ours, theirs, 3))


def reading_beside_kaldi(work):
    enter_an4()
    kaldi(f"copy-feats --compress=true scp:data/train/feats.scp ark:{work}/small.ark")
    kaldi(f"copy-feats ark:{work}/small.ark ark:{work}/plain.ark")
    agreed = agreement("values", *(matrices(f"{work}/{name}.ark").values() for name in ("small", "plain")), 1e-4)
    archive = repeated(work / "small.ark", "copy-feats --compress=true", 200)
    ours = f"seqtrain copy matrix ark:{archive} ark:/dev/null"
    theirs = f"copy-feats ark:{archive} ark:/dev/null"
    yield Row("`copy` of 140 hours of compressed features", "copy-feats", agreed, *commands_in_turn(ours, theirs, 5))
