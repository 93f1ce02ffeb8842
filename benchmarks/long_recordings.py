"""Transcribing and aligning Mini LibriSpeech's utterances, joined into one file for each speaker.

They need the recipe's folder. PART may name another of its data directories than `test`.
"""

import json
import os
from dataclasses import replace

import numpy as np
import soundfile

from benchmarks.harness import library
from benchmarks.programs import matrices, shell
from benchmarks.vocabulary import cost_of, recipe_folder
from seqtrain import Recogniser
from seqtrain.kaldi.data_dir import DataDir, utterances_by_speaker
from seqtrain.model.model_file import load_model, save_model
from seqtrain.util.files import read_keyed_lines, write_keyed_lines
from tests.helpers.clients import onnx_scores, sherpa_recogniser, sherpa_words

RATE = 16000
CHANGED_SHARE = 0.05
TOLERANCE = 0.1  # seconds by which a word may pass the ends of its utterance


def recipe(system="lfmmi"):
    folder = recipe_folder()
    return folder / system, folder / "graph", DataDir(folder / "data" / os.environ.get("PART", "test"))


def joined(data):
    """Yield each speaker, their samples, and each utterance's words, start and end."""
    places = read_keyed_lines(data.path / "wav.scp")
    for speaker, keys in utterances_by_speaker(data.speakers).items():
        pieces = [soundfile.read(places[key], dtype="float32")[0] for key in keys]
        ends = np.cumsum([len(each) for each in pieces]) / RATE
        starts = np.r_[0, ends[:-1]]
        yield speaker, np.concatenate(pieces), list(zip(map(data.text.get, keys), starts, ends, strict=True))


def are_right(reference, hypothesis):
    """Mark the words of the hypothesis that a best alignment matches."""
    heard = np.array(hypothesis)
    columns = np.arange(len(heard) + 1)
    rows = [columns]
    for word in reference:
        above = rows[-1]
        row = np.r_[above[0] + 1, np.minimum(above[1:] + 1, above[:-1] + (heard != word))]
        rows.append(np.minimum.accumulate(row - columns) + columns)
    right = np.zeros(len(heard), bool)
    i, j = len(reference), len(heard)
    while i and j:
        if rows[i][j] == rows[i - 1][j - 1] + (reference[i - 1] != heard[j - 1]):
            right[j - 1] = reference[i - 1] == heard[j - 1]
            i, j = i - 1, j - 1
        elif rows[i][j] == rows[i - 1][j] + 1:
            i -= 1
        else:
            j -= 1
    return right, int(rows[-1][-1])


def area_under_roc(confidences, is_right):
    wrong = np.sort(confidences[~is_right])
    ranks = [np.searchsorted(wrong, confidences[is_right], side) for side in ("left", "right")]
    return np.mean(ranks) / len(wrong)


def errors_and_confidence(work):
    model, graph, data = recipe()
    recogniser = Recogniser.load(model, graph)
    errors = 0
    confidences = []
    marks = []
    for _, samples, utterances in joined(data):
        words = recogniser.transcribe(samples).words
        right, count = are_right([word for text, _, _ in utterances for word in text], [each.word for each in words])
        errors += count
        marks.append(right)
        confidences += [each.confidence for each in words]
    shell(f"seqtrain decode {model} {data} {work}/alone --graph {graph} --threads 1")
    alone = json.loads(shell(f"seqtrain score {data} {work}/alone --json"))["errors"]
    area = area_under_roc(np.array(confidences), np.concatenate(marks))
    total = sum(map(len, data.text.values()))
    yield f"Of {total} words, {errors} errors in joined files and {alone} in utterances; area under the ROC {area:.3f}"


def loose_transcript(utterances, others, rng):
    """List each word with the times of its utterance, or with None where it was not spoken."""
    count = round(CHANGED_SHARE * len(utterances))
    left_out, added = (set(rng.choice(len(utterances), count, replace=False)) for _ in range(2))
    sentences = []
    for index, (text, start, end) in enumerate(utterances):
        if index in added:
            sentences.append((others[rng.integers(len(others))], None))
        if index not in left_out:
            sentences.append((text, (start, end)))
    return [(word, times) for text, times in sentences for word in text]


def loose_alignment(work):
    """The transcript is one line with no punctuation, so nothing shows where a sentence ends."""
    model, graph, data = recipe()
    recogniser = Recogniser.load(model, graph)
    others = list(DataDir(data.path.with_name("train")).text.values())
    rng = np.random.default_rng(0)
    inside = []
    unfound = []
    for _, samples, utterances in joined(data):
        transcript = loose_transcript(utterances, others, rng)
        aligned = recogniser.align(samples, " ".join(word for word, _ in transcript)).words
        for word, (_, times) in zip(aligned, transcript, strict=True):
            if times is None:
                unfound.append(word.start is None)
            else:
                inside.append(
                    word.start is not None and times[0] - TOLERANCE <= word.start <= word.end <= times[1] + TOLERANCE
                )
    yield f"{sum(inside)} of {len(inside)} spoken words are in their utterance"
    yield f"{sum(unfound)} of {len(unfound)} added words have no time"


def time_and_memory(work):
    """A quarter of an hour and an hour of the training speakers."""
    model, graph, data = recipe()
    for minutes in 15, 60:
        texts = []
        with soundfile.SoundFile(work / "long.wav", "w", RATE, 1) as file:
            train = DataDir(data.path.with_name("train"))
            for key, place in read_keyed_lines(train.path / "wav.scp").items():
                if file.frames < minutes * 60 * RATE:
                    file.write(soundfile.read(place)[0])
                    texts.append(" ".join(train.text[key]))
        (work / "long.txt").write_text("\n".join(texts))
        for name, flags in ("Transcribing", ""), ("Aligning", f"--transcript {work}/long.txt"):
            command = f"seqtrain transcribe {model} {work}/long.wav --graph {graph} {flags} --threads 1"
            yield f"{name} {minutes} minutes: {cost_of(command)}"


def onnx_beside_ours(work):
    """Each utterance is its own speaker on all sides."""
    library("sherpa_onnx")
    tuned, _, data = recipe("ctc")
    model = work / "greedy.model"
    save_model(replace(load_model(tuned), tuning=None), model)
    alone = work / "alone"
    places = read_keyed_lines(data.path / "wav.scp")
    write_keyed_lines(alone / "wav.scp", places)
    shell(f"""
        seqtrain features {alone}
        seqtrain export {model} {work}/model.onnx
        seqtrain forward {model} {alone} ark:{work}/scores --threads 1
        seqtrain decode {model} {alone} {work}/ours --threads 1
    """)
    ours = matrices(f"{work}/scores")
    theirs = onnx_scores(work / "model.onnx", matrices(f"{alone}/feats.scp"))
    differences = [np.abs(ours[key] - theirs[key]).max() for key in ours]
    recogniser = sherpa_recogniser(work / "model.onnx")
    words = {key: " ".join(sherpa_words(recogniser, place)) for key, place in places.items()}
    write_keyed_lines(work / "sherpa" / "text", words)
    errors = [json.loads(shell(f"seqtrain score {data} {work}/{side} --json"))["errors"] for side in ("ours", "sherpa")]
    yield f"onnxruntime is within {max(differences):.1e}, and {np.median(differences):.1e} in the median utterance"
    yield f"Greedy errors: {errors[0]} here, and {errors[1]} in sherpa-onnx"
