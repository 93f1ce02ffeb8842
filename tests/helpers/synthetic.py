"""Small made-up Kaldi files, written as text so that no code under test makes them, and ways to compare tables."""

from pathlib import Path

import numpy as np

from seqtrain.fsa.lattice_sum import sum_paths
from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.sequences import FLOAT, POSTERIOR
from seqtrain.kaldi.tables import read_table

PHONES = 4
PDFS = 8
WORDS = ["a", "b", "c", "d"]


# Each phone has two states with a pdf each, and each state a self-loop and then a forward transition.
def pdf_of(transition_id):
    return (transition_id - 1) // 2


def phone_of(transition_id):
    return (transition_id - 1) // 4 + 1


def transition_model(phones=PHONES):
    states = "".join(
        f"<State> {s} <PdfClass> {s} <Transition> {s} 0.5 <Transition> {s + 1} 0.5 </State>\n" for s in (0, 1)
    )
    names = " ".join(str(phone + 1) for phone in range(phones))
    triples = "".join(f"{pdf // 2 + 1} {pdf % 2} {pdf}\n" for pdf in range(2 * phones))
    return (
        f"<TransitionModel> <Topology> <TopologyEntry> <ForPhones> {names} </ForPhones>\n{states}<State> 2 </State>\n"
        f"</TopologyEntry> </Topology>\n<Triples> {2 * phones}\n{triples}</Triples>\n"
        f"<LogProbs> [ 0{' -0.69' * 4 * phones} ] </LogProbs> </TransitionModel>\n"
    )


def joined(values, separator=" "):
    return separator.join(map(str, values))


def write_matrices(path, matrices):
    entries = (f"{key} [\n" + joined(map(joined, np.asarray(m).tolist()), "\n") + " ]\n" for key, m in matrices.items())
    Path(path).write_text("".join(entries))


def write_lines(path, values):
    Path(path).write_text("".join(f"{key} {joined(value)}\n" for key, value in values.items()))


def matrices(rspecifier):
    return dict(read_table(str(rspecifier), MATRIX))


def floats(rspecifier):
    return dict(read_table(str(rspecifier), FLOAT))


def dense_posteriors(rspecifier, columns):
    result = {}
    for key, frames in read_table(str(rspecifier), POSTERIOR):
        result[key] = np.zeros((len(frames), columns))
        for t, frame in enumerate(frames):
            for column, weight in frame:
                result[key][t, column] += weight
    return result


def stored_posteriors(rspecifier, ids):
    """What `lattice-to-post --acoustic-scale=0.1` gives: totals, and the posteriors of transition-ids."""
    totals = {}
    posteriors = {}
    for key, arcs in read_table(str(rspecifier), LATTICE):
        lattice = to_lattice(arcs)
        sums = sum_paths(lattice, lattice.graph_score + 0.1 * lattice.acoustic_score)
        totals[key] = sums.log_total
        posteriors[key] = np.zeros((lattice.num_frames, ids))
        np.add.at(posteriors[key], (lattice.frame, lattice.label), lattice.spread_to_labels(sums.posterior))
    return totals, posteriors


def assert_same(found, expected, tolerance=0.0):
    assert list(found) == list(expected)
    for key in expected:
        assert np.shape(found[key]) == np.shape(expected[key])
        np.testing.assert_allclose(found[key], expected[key], rtol=0, atol=tolerance, equal_nan=False, err_msg=key)


def random_lattice(rng, frames):
    """Its text, and all its paths as (transition-ids, graph cost).

    States are numbered at random; some arcs are empty, some lead nowhere, and final weights hold frames.
    """
    times = [0, *sorted(rng.integers(0, frames + 1, 5))]
    names = rng.permutation(len(times) + 1)

    def weight(length):
        return rng.integers(1, 4 * PHONES + 1, length).tolist(), round(rng.uniform(-1, 3), 3)

    pairs = [(s, t) for s in range(len(times)) for t in range(s + 1, len(times)) for _ in range(2)]
    arcs = [(s, t, *weight(times[t] - times[s])) for s, t in pairs if t == s + 1 or rng.random() < 0.25]
    finals = {s: weight(frames - times[s]) for s in (3, len(times) - 1)}
    lines = [f"{names[s]} {names[t]} {rng.integers(3)} {cost},77,{joined(ids, '_')}" for s, t, ids, cost in arcs]
    lines += [f"{names[s]} {cost},5,{joined(ids, '_')}" for s, (ids, cost) in finals.items()]
    lines.append(f"{names[1]} {names[-1]} 0 0,0,1_2_3")

    def paths(state):
        found = [finals[state]] if state in finals else []
        return found + [(ids + rest, cost + more) for s, t, ids, cost in arcs if s == state for rest, more in paths(t)]

    return "\n".join(lines) + "\n", paths(0)


def alignment_of(phones, durations):
    ids = []
    for pdf, duration in zip((2 * phone + state for phone in phones for state in (0, 1)), durations, strict=True):
        ids += [2 * pdf + 1] * (duration - 1) + [2 * pdf + 2]
    return ids


def phone_loop(label_of):
    """Any sequence of words, of one phone each. `label_of` turns a transition-id into the arc's label."""
    lines = []
    for phone in range(PHONES):
        first = 2 * phone + 1
        second = 2 * phone + 2
        ids = range(4 * phone + 1, 4 * phone + 5)
        steps = (0, first, ids[0], 1), (0, second, ids[1], 1), (first, first, ids[0], 0), (first, second, ids[1], 0)
        for source, target, i, starts in (*steps, (second, second, ids[2], 0), (second, 0, ids[3], 0)):
            lines.append(f"{source} {target} {label_of(i)} {starts * (phone + 1)} {2.08 if starts else 0.69}\n")
    return "".join(lines) + "0\n"


def write_corpus(folder, utterances=24):
    """Speech that is easy to learn, with the supervision for every criterion."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 2, (PDFS, 5))
    (folder / "data" / "feats").mkdir(parents=True)
    text = {}
    ali = {}
    scores = {}
    lattices = []
    numerators = []
    for key in (f"s{i % 3}-u{i:02}" for i in sorted(range(utterances), key=lambda i: i % 3)):
        phones = rng.permutation(PHONES)[: rng.integers(2, 5)]
        durations = rng.integers(3, 7, 2 * len(phones))
        text[key] = [WORDS[phone] for phone in phones]
        ali[key] = alignment_of(phones, durations)
        features = centres[pdf_of(np.array(ali[key]))] + rng.normal(0, 0.7, (len(ali[key]), 5))
        write_matrices(folder / "data" / "feats" / key, {"": features})
        scores[key] = rng.normal(0, 1, (len(features), PDFS))
        rivals = [ali[key], *(alignment_of(rng.integers(0, PHONES, len(phones)), durations) for _ in range(3))]
        lattices.append(f"{key}\n" + "".join(f"0 1 0 1,0,{joined(ids, '_')}\n" for ids in rivals) + "1\n\n")
        pdfs = [2 * phone + state for phone in phones for state in (0, 1)]
        arcs = (f"{s} {s} {2 * pdf + 1} 0\n{s} {s + 1} {2 * pdf + 2} 0\n" for s, pdf in enumerate(pdfs))
        numerators.append(f"{key}\n{''.join(arcs)}{len(pdfs)}\n\n")

    write_lines(folder / "data" / "feats.scp", {key: [folder / "data" / "feats" / key] for key in text})
    write_lines(folder / "data" / "text", text)
    write_lines(folder / "data" / "utt2spk", {key: [key[:2]] for key in text})
    write_lines(folder / "ali.txt", ali)
    write_lines(folder / "pdfs.txt", {key: pdf_of(np.array(ids)) for key, ids in ali.items()})
    write_lines(folder / "labels.txt", {key: [WORDS.index(word) + 1 for word in words] for key, words in text.items()})
    write_lines(folder / "words.txt", {word: [i] for i, word in enumerate(["<eps>", *WORDS])})
    write_lines(folder / "lexicon.txt", {word: [word.upper()] for word in WORDS})
    write_matrices(folder / "scores.ark", scores)
    (folder / "trans.mdl").write_text(transition_model())
    (folder / "lat.txt").write_text("".join(lattices))
    (folder / "num.txt").write_text("".join(numerators))
    (folder / "den.txt").write_text(phone_loop(lambda i: pdf_of(i) + 1))
    (folder / "HCLG.txt").write_text(phone_loop(lambda i: i))
    (folder / "small.toml").write_text(SMALL)


SMALL = """
[scorer]
layers = 2
width = 32
[masking]
time_share = 0.0
bands = 0
[optimiser]
learning_rate = 0.01
[training]
window_utterances = 4
"""

_ALIGNED = ["--alignments", "ark:ali.txt", "--transition-model", "trans.mdl"]
_LATTICES = [*_ALIGNED, "--lattices", "ark:lat.txt"]
SUPERVISION = {
    "ce": ["--criterion", "ce", *_ALIGNED],
    "ctc": ["--criterion", "ctc", "--labels", "ark:labels.txt"],
    "mmi": ["--criterion", "mmi", *_LATTICES],
    "boosted": ["--criterion", "mmi", *_LATTICES, "--boost", "0.1", "--silence-phones", "1"],
    "smoothed": ["--criterion", "mmi,ce=0.1", *_LATTICES],
    "smbr": ["--criterion", "smbr", *_LATTICES, "--silence-phones", "1:2"],
    "mpfe": ["--criterion", "mpfe", *_LATTICES],
    "lfmmi": ["--criterion", "lfmmi", "--den-graph", "den.txt", "--num-graphs", "ark:num.txt", *_ALIGNED[2:]],
}
