"""`build --quick` on Mini LibriSpeech as people would have it, beside the same on the clean corpus.

PART=dev counts the errors on the speech on which the defaults were chosen. With --work, a build is made only once.
"""

import os
import shlex
from datetime import timedelta
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.harness import Absent, library
from benchmarks.programs import SHARED, shell
from seqtrain.decoding.error_rate import word_errors
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.files import read_keyed_lines

CORPUS = SHARED / "mini-librispeech"
PART = os.environ.get("PART", "test")
TEACHER = "nvidia/parakeet-tdt-0.6b-v3"
RATE = 16000
LARGEST_SHIFT = 2.0  # seconds
FAULTY_CUES = 0.1
SWAPPED = 0.2
HOURS_FOR_THE_TEACHER = 2


class Utterance(NamedTuple):
    speaker: str
    chapter: str
    audio: Path
    text: str


def write_media(path, blocks, has_picture=False):
    """Write blocks of samples as AAC, perhaps with a grey picture for each."""
    av = library("av")
    with av.open(str(path), "w") as file:
        picture = file.add_stream("mpeg4", rate=1, width=32, height=32) if has_picture else None
        sound = file.add_stream("aac", rate=RATE, layout="mono", bit_rate=48_000, options={"aac_coder": "fast"})
        written = 0
        for block in blocks:
            if picture:
                grey = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 128, np.uint8))
                grey.pts = written // RATE
                file.mux(picture.encode(grey))
            frame = av.AudioFrame.from_ndarray(np.float32(block)[None], "fltp", "mono")
            frame.sample_rate, frame.pts = RATE, written
            written += len(block)
            file.mux(sound.encode(frame))
        for stream in filter(None, (picture, sound)):
            file.mux(stream.encode(None))


def write_subtitled(utterances, folder, rng, largest_shift=LARGEST_SHIFT):
    """Each utterance is a cue, with a shift of its own. Half of the faulty ones are missing, and half another's."""
    srt = library("srt")
    for (speaker, chapter), group in groupby(utterances, lambda each: each[:2]):
        own = list(group)
        blocks = [soundfile.read(each.audio)[0] for each in own]
        path = folder / speaker / f"{chapter}.m4a"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_media(path, blocks)
        times = np.array([0, *accumulate(map(len, blocks))]) / RATE
        cues = []
        for place, each in enumerate(own):
            fate = rng.random()
            text = utterances[rng.integers(len(utterances))].text if fate < FAULTY_CUES else each.text
            start, end = np.maximum(times[place : place + 2] + rng.uniform(-largest_shift, largest_shift), 0)
            if fate > FAULTY_CUES / 2:
                cues.append(srt.Subtitle(len(cues) + 1, timedelta(seconds=start), timedelta(seconds=end), text))
        path.with_suffix(".srt").write_text(srt.compose(cues, reindex=False))


def write_linked(utterances, folder, has_text=True):
    for each in utterances:
        path = folder / each.speaker / each.audio.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(each.audio.resolve())
        if has_text:
            path.with_suffix(".txt").write_text(each.text)


def write_swapped(utterances, folder, rng):
    """Returns the keys of those that have another's transcript."""
    chosen = rng.choice(len(utterances), round(SWAPPED * len(utterances)), replace=False)
    texts = {place: utterances[other].text for place, other in zip(chosen, np.roll(chosen, 1), strict=True)}
    write_linked([each._replace(text=texts.get(place, each.text)) for place, each in enumerate(utterances)], folder)
    return {f"{utterances[place].speaker}-{utterances[place].audio.stem}" for place in chosen}


def training_set():
    if not CORPUS.is_dir():
        raise Absent("mini-librispeech is absent")
    return [
        Utterance(*key.split("-")[:2], next(path.parent.glob(f"{key}.*")), text)
        for path in sorted(CORPUS.glob("train-clean-5/*/*/*.trans.txt"))
        for key, text in read_keyed_lines(path).items()
    ]


def errors_of_build(work, name, corpus, *flags):
    test, exp = work / f"untidy-{PART}", work / f"untidy-{name}"
    options = "--quick", "--language", "en-us", "--lm-text", CORPUS / "lm-text.txt.gz", *flags
    commands = [("build", corpus, exp, *options), ("decode", exp, test, exp / PART)]
    if not (test / "feats.scp").exists():
        shell(shlex.join(["seqtrain", "data", "import", str(CORPUS / PART), str(test)]))
        commands.insert(0, ("features", test))
    for command in commands:
        log = shlex.quote(str(exp.with_suffix(".log")))
        shell(shlex.join(["seqtrain", *map(str, command), "--threads", "1"]) + f" 2>&1 | tee -a {log}")
    heard = DataDir(exp / PART).text
    return sum(word_errors(said, [*map(str.upper, heard.get(key, []))]) for key, said in DataDir(test).text.items())


def clean_errors(work):
    return errors_of_build(work, "clean", CORPUS / "train-clean-5")


def subtitles(work):
    if not (corpus := work / "subtitled").exists():
        write_subtitled(training_set(), corpus, np.random.default_rng(0))
    errors = errors_of_build(work, "subtitles", corpus)
    yield f"From M4A files with subtitles: {errors} errors, against {clean_errors(work)} from the clean corpus."


def swapped(work):
    utterances = training_set()
    wrong = write_swapped(utterances, work / "swapped", np.random.default_rng(0))
    errors = errors_of_build(work, "swapped", work / "swapped")
    listed = read_keyed_lines(work / "untidy-swapped/faulty.tsv").keys()
    right = len(utterances) - len(wrong)
    found = f"{len(listed & wrong)} of {len(wrong)} are listed, and {len(listed - wrong)} of {right} others"
    yield f"With swapped transcripts: {found}; {errors} errors, against {clean_errors(work)} from the clean corpus."


def teacher(work):
    utterances = training_set()
    shuffled = [utterances[place] for place in np.random.default_rng(0).permutation(len(utterances))]
    seconds = np.cumsum([soundfile.info(each.audio).duration for each in shuffled])
    chosen = shuffled[: np.searchsorted(seconds, 3600 * HOURS_FOR_THE_TEACHER)]
    write_linked(chosen, work / "untranscribed", has_text=False)
    write_linked(chosen, work / "transcribed")
    taught = errors_of_build(work, "taught", work / "untranscribed", "--teacher", TEACHER)
    true = errors_of_build(work, "true", work / "transcribed")
    yield f"Two hours labelled by {TEACHER}, which has heard LibriSpeech: {taught} errors, against {true}."


def video(work):
    """The memory of `transcribe`, on videos of the training speech."""
    clean_errors(work)
    utterances = training_set()
    seconds = np.cumsum([soundfile.info(each.audio).duration for each in utterances])
    for minutes in 15, 180:
        if not (path := work / f"{minutes}.mp4").exists():
            blocks = (soundfile.read(each.audio)[0] for each in utterances[: np.searchsorted(seconds, 60 * minutes)])
            write_media(path, blocks, has_picture=True)
        command = f"seqtrain transcribe {work}/untidy-clean {path} --format srt --threads 1"
        cpu, kilobytes = shell(f"/usr/bin/time -f '%U %M' {command} > {path.with_suffix('.srt')}").split()[-2:]
        yield f"A video of {minutes} minutes: {float(cpu):.0f} s and {int(kilobytes) / 1024:.0f} MB."
