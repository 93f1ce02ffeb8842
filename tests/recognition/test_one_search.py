"""`decode`, `transcribe`, `Recogniser`, streams and validation share one search, with the same options and checks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain import Recogniser
from seqtrain.model.model_file import load_model
from seqtrain.search.opening import open_search
from seqtrain.search.options import SearchOptions
from seqtrain.training.metrics import read_metrics
from seqtrain.util.arrays import bytes_in
from tests.helpers.runs import table
from tests.helpers.tones import RATE, sentence, spoken

pytestmark = pytest.mark.usefixtures("here")


def noisy_speech(words, seed, noise=0.03):
    """The noise makes a model doubt, so that the kind of search matters."""
    rng = np.random.default_rng(seed)
    samples = spoken(sentence(rng, words), rng)[0]
    return (samples + noise * samples.std() * rng.normal(size=len(samples))) / 2


@pytest.fixture
def trigram(run, trained):
    run("lm", trained / "data", "3gram.arpa")
    return "3gram.arpa"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ctc", {}),
        ("ctc", {"beam_size": 8, "blank_penalty": 1}),
        ("ctc", {"graph": "graph_ctc", "blank_margin": 3, "insertion_penalty": -1}),
        ("ctc", {"graph": "graph_ctc", "lm": "3gram.arpa"}),
        ("lfmmi", {"graph": "graph", "beam": 6, "max_active": 10}),
        ("lfmmi", {"graph": "graph", "lm": "3gram.arpa", "acoustic_scale": 0.2, "lattice_beam": 4}),
        ("ce", {"graph": "graph"}),
    ],
)
def test_all_find_the_same_words_in_short_and_long_recordings(run, trained, trigram, model, options):
    options = {name: trained / value if name == "graph" else value for name, value in options.items()}
    flags = [each for name, value in options.items() for each in ("--" + name.replace("_", "-"), value)]
    Path("clips").mkdir()
    for words in 3, 200:
        soundfile.write(f"clips/{words}.wav", noisy_speech(words, seed=words), RATE)
    run("data", "import", "clips", "data")
    run("features", "data")
    run("decode", trained / model, "data", "out", *flags)
    recogniser = Recogniser.load(trained / model, **options)
    for key, words in table("out/text").items():
        assert words
        assert run("transcribe", trained / model, f"clips/{key}.wav", *flags).out.split() == words
        assert recogniser.transcribe(f"clips/{key}.wav").text.split() == words


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lm", [None, "3gram.arpa"])
def test_the_state_of_a_graph_search_gives_the_best_words_of_random_scores(trained, trigram, lm, seed):
    model = load_model(trained / "lfmmi")
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 2, (2500, model.outputs.count)).astype(np.float32)
    search = open_search(model, SearchOptions(str(trained / "graph"), lm=lm, lattice_beam=lm and 3))
    timed = list(search.timed(np.split(scores, np.sort(rng.integers(0, len(scores), 9)))))
    assert [each.word for each in timed] == search.best(scores).words
    assert (np.diff(np.ravel([each[1:3] for each in timed])) >= 0).all()


def test_a_search_that_stays_in_doubt_settles_its_past_and_keeps_its_best_path(trained):
    model = load_model(trained / "lfmmi")
    scores = np.random.default_rng(0).normal(0, 1, (3000, model.outputs.count)).astype(np.float32)
    search = open_search(model, SearchOptions(str(trained / "graph")))
    state = search.start(40)
    settled = [word for part in np.split(scores[:-1], range(10, 2999, 10)) for word in state.advance(part, False)]
    assert settled[-1].end > 2400
    assert [each.word for each in settled + state.advance(scores[-1:], True)] == search.best(scores).words


@pytest.mark.parametrize("is_silent", [False, True])
def test_the_work_for_each_piece_of_a_stream_stays_flat(system, monkeypatch, is_silent):
    """It counts the frames that are scored, and the bytes that the search holds."""
    stream = Recogniser.load(*system).stream()
    samples = noisy_speech(150, seed=1, noise=0)
    samples[3 * RATE :] *= not is_silent
    scored, held = [], []
    scores = stream._audio.scores
    monkeypatch.setattr(stream._audio, "scores", lambda start, stop: scored.append(stop - start) or scores(start, stop))
    for first in range(0, len(samples), RATE):
        stream.accept(samples[first : first + RATE])
        held.append(bytes_in(getattr(stream._state, "_timer", stream._state)._scores))
    third = len(held) // 3
    assert max(scored) < 120 and max(held[-third:]) < 2 * max(held[:third])


def test_adapting_changes_the_confidences_and_leaves_the_model_as_it_was(trained):
    samples = noisy_speech(40, seed=3)
    plain, adapting = (Recogniser.load(trained / "lfmmi", trained / "graph", adapt=each) for each in (False, True))
    adapted = adapting.transcribe(samples)
    assert adapted != plain.transcribe(samples)
    assert adapted == adapting.transcribe(samples)
    assert adapting.transcribe(np.zeros(100)).words == ()


@pytest.mark.parametrize(
    ("model", "options", "saying"),
    [
        ("ctc", {"acoustic_scale": 2}, "needs --graph or --lm"),
        ("ctc", {"beam_size": 0}, "beam_size"),
        ("ctc", {"graph": "graph_ctc", "beam_size": 2}, "no --graph"),
        ("ctc", {"graph": "graph_ctc", "acoustic_scale": -1}, "acoustic_scale"),
        ("ctc", {"graph": "graph_ctc", "adapt": True}, "LF-MMI"),
        ("ctc", {"graph": "graph"}, "lang --model"),
        ("lfmmi", {"graph": "graph", "lattice_beam": 3}, "needs --lm"),
        ("lfmmi", {"graph": "graph", "blank_penalty": 1}, "needs a CTC model"),
    ],
)
def test_all_refuse_the_same_options_before_any_audio(fails, trained, model, options, saying):
    options = {name: trained / value if name == "graph" else value for name, value in options.items()}
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in options.items()]
    soundfile.write("a.wav", np.zeros(RATE), RATE)
    fails("decode", trained / model, trained / "data", "out", *flags, saying=saying)
    fails("transcribe", trained / model, "a.wav", *flags, saying=saying)
    with pytest.raises(ValueError, match=saying):
        Recogniser.load(trained / model, **options)


def test_flags_that_would_be_ignored_are_refused(fails, trained):
    Path("a.txt").write_text("cab")
    aligning = "transcribe", trained / "lfmmi", "a.wav", "--graph", trained / "graph", "--transcript", "a.txt"
    fails(*aligning, "--beam", 5, saying="--beam is for recognising")
    fails(*aligning, "--acoustic-scale", -1, saying="acoustic_scale")
    for flag in ("--precision", "int16"), ("--device", "cuda"), ("--scorer", "tdnn"):
        fails("decode", trained / "ctc", trained / "data", "out", "--scores", "ark:x", *flag, saying="is not run")


@pytest.mark.parametrize("criterion", ["ctc", "lfmmi"])
def test_validation_counts_the_word_errors_of_decode(run, trained, criterion):
    """The graph's own language model is the unigram of these transcripts too."""
    graph = ("--graph", trained / "graph") * (criterion == "lfmmi")
    data = shutil.copytree(trained / "data", "data")
    run(
        "train",
        data,
        "exp",
        "--config",
        trained / "quick.toml",
        "--criterion",
        criterion,
        *graph,
        "--valid",
        data,
        "--epochs",
        1,
        "--learning-rate",
        3e-4,
    )
    run("decode", "exp", data, "out", *graph, *("--beam", 12, "--max-active", 2000) * bool(graph))
    facts = json.loads(run("score", data, "out", "--json").out)
    assert (
        0 < read_metrics(Path("exp"))[-1].valid_word_error_rate == pytest.approx(100 * facts["errors"] / facts["words"])
    )


@pytest.mark.parametrize("cut", range(9))
def test_a_run_of_sure_blanks_becomes_one_frame_wherever_it_is_cut(trained, cut):
    search = open_search(load_model(trained / "ctc"), SearchOptions(str(trained / "graph_ctc"), blank_penalty=0))
    scores = np.array([[0, 5.0], [11, 0], [12, 0], [13, 0], [0, 5], [9, 0], [14, 0], [9, 0]])
    first, _, ends_sure = search.telling_frames(scores[:cut])
    second, _, _ = search.telling_frames(scores[cut:], ends_sure)
    assert np.r_[first, second].max(1).tolist() == [5, 11, 5, 9, 14, 9]
