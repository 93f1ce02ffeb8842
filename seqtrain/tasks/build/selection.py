"""From what a user has to utterances that are fit to train on. A model, the judge, listens to all of it."""

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import to_builtins

from seqtrain.corpora.cutting import Stretch, cut_lists, whole_recordings
from seqtrain.corpora.lists import SUBTITLED, Lists, combined
from seqtrain.engines.loading import ModelToRun
from seqtrain.features.audio_file import UnusableAudio
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.recordings import listed_recordings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model_file import load_model
from seqtrain.recognition.audio import Sound, sound_of
from seqtrain.recognition.pipeline import GivenText, Pipeline, UnusableTranscript
from seqtrain.recognition.segments import AgreedSegment
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.build.faulty import faulty_keys, write_faulty
from seqtrain.tasks.build.inputs import BuildInputs
from seqtrain.tasks.build.portions import Portions
from seqtrain.tasks.build.sizes import spoken_length
from seqtrain.tasks.build.stages import Places, as_command, as_flags, device_flags
from seqtrain.tasks.decode import decode
from seqtrain.tasks.features import FeatureOptions, compute_features
from seqtrain.tasks.score import read_text_table
from seqtrain.util.errors import InputError, Skip, examples
from seqtrain.util.files import fields, read_keyed_lines
from seqtrain.util.tally import Tally
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)


class Judge(NamedTuple):
    to_run: ModelToRun
    search: SearchOptions


class Selection:
    def __init__(self, inputs: BuildInputs, places: Places, watch: Watcher) -> None:
        self._inputs = inputs
        self._places = places
        self._watch = watch

    @cached_property
    def portions(self) -> Portions:
        return Portions.of(self._inputs.lists, DataDir(self._places.all_data))

    def cut(self, judge: Judge) -> None:
        """Align the long recordings, and keep the stretches that agree with their text."""
        lists, portions = self._inputs.lists, self.portions
        parts = [lists.subset(portions.long)] if portions.long else []
        parts += [whole_recordings(lists.subset(portions.subtitled))] if portions.subtitled else []
        whole = combined([_with_only_audio_and_text(part) for part in parts], [self._places.all_data] * len(parts))
        pipeline = Pipeline(*judge)

        def agreed(key: str, sound: Sound) -> list[AgreedSegment]:
            return pipeline.align(sound, GivenText(whole.keyed["text"][key])).segments

        self._keep(whole, agreed, "aligning", self._places.cut)

    def label(self, teacher: Judge) -> None:
        pipeline = Pipeline(*teacher)
        whole = self._inputs.lists.subset(self.portions.untranscribed)
        labeller = str(teacher.to_run)
        self._keep(whole, lambda _, sound: pipeline.label(sound).segments, "labelling", self._places.labelled, labeller)

    def check(self, judge: Judge) -> None:
        """List the short utterances whose transcripts are not what is heard."""
        places = self._places
        short = Lists.read(places.all_data).subset(self.portions.short)
        extraction = load_model(judge.to_run.path).front_end.extraction
        data = DataDir(places.all_data)
        has_its_features = data.has("feats.scp") and extraction == recorded_extraction(data)
        (short if has_its_features else _with_only_audio_and_text(short)).write(places.short)
        if extraction and not has_its_features:
            options = FeatureOptions(to_builtins(extraction), threads=judge.to_run.threads, mixes_channels=True)
            compute_features(places.short, options, self._watch)
        flags = as_flags(judge.search.given())
        with as_command(
            "decode", judge.to_run, places.short, places.decoded_short, *flags, *device_flags(judge.to_run.cuda)
        ):
            decode(judge.to_run, places.short, places.decoded_short, judge.search)
        said = read_text_table(places.short)
        form = self._inputs.form
        heard = {key: form(" ".join(words)).split() for key, words in read_text_table(places.decoded_short).items()}
        if faulty := faulty_keys(said, heard):
            write_faulty(places.faulty, faulty, _audio_of(short), said, heard)
            log.warning("%d transcripts do not fit their audio, and are left out; see %s", len(faulty), places.faulty)

    def join(self) -> None:
        """Write all that is usable, unless that is the corpus as it is."""
        places = self._places
        made = [folder for folder in (places.cut, places.labelled) if folder.exists()]
        faulty = read_keyed_lines(places.faulty) if places.faulty.exists() else {}
        if not (made or faulty):
            return
        uncut = {} if places.cut.exists() else self.portions.subtitled | self.portions.long
        given = Lists.read(places.all_data)
        given = given.subset((self.portions.short.keys() | uncut.keys()) - faulty.keys())
        parts = {places.all_data: given} if given.keys else {}
        parts |= {folder: Lists.read(folder) for folder in made}
        for part in parts.values():
            for name in SUBTITLED, "cmvn.scp":
                part.keyed.pop(name, None)
        combined(list(parts.values()), list(parts)).write(places.selected)

    def _keep(
        self,
        whole: Lists,
        segments_of: Callable[[str, Sound], list[AgreedSegment]],
        doing: str,
        target: Path,
        labeller: str | None = None,
    ) -> None:
        tally = Tally()
        stretches: dict[str, list[Stretch]] = {}
        seconds = 0.0
        listed = listed_recordings(whole.keyed["wav.scp"], whole.keyed.get("segments"))
        for done, recording in enumerate(listed, 1):
            for segment in recording.segments:
                try:
                    with recording.open() as audio:
                        audio.jump_towards(int(segment.start * audio.rate))
                        found = segments_of(segment.key, sound_of(audio, segment))
                        seconds += audio.seconds_read - segment.start
                except UnusableAudio as error:
                    tally.skip(segment.key, error.skip)
                except UnusableTranscript as error:
                    tally.skip(segment.key, Skip("unusable transcript", str(error)))
                else:
                    in_form = ((start, end, self._inputs.form(" ".join(words)).split()) for start, end, words in found)
                    stretches[segment.key] = [each for each in in_form if each[2]]
                    tally.count(segment.key)
            self._watch(done / len(listed), f"{doing} {done}/{len(listed)} recordings")
        kept = sum(end - start for own in stretches.values() for start, end, _ in own)
        if not kept:
            raise InputError(f"{examples(self._inputs.sources)}: {doing} left nothing to train on: {tally}")
        log.info("%s kept %s of %s", doing, spoken_length(kept / 3600), spoken_length(seconds / 3600))
        cut_lists(whole, stretches, labeller).write(target)


def _with_only_audio_and_text(lists: Lists) -> Lists:
    return Lists(
        {name: lists.keyed[name] for name in ("wav.scp", "segments", "text", "utt2spk") if name in lists.keyed}
    )


def _audio_of(lists: Lists) -> dict[str, str]:
    recordings = {key: fields(line)[0] for key, line in lists.keyed.get("segments", {}).items()}
    return {key: lists.keyed.get("wav.scp", {}).get(recordings.get(key, key), "") for key in lists.keys}
