"""How good a build's recogniser is, and the one step that would help it most."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from seqtrain.corpora.lists import LABELLED
from seqtrain.decoding.error_rate import ErrorRate
from seqtrain.graphs.pronunciations import LETTERS
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.tasks.build.inputs import BuildOptions
from seqtrain.tasks.build.sizes import Sizes, spoken_length
from seqtrain.tasks.build.stages import Places
from seqtrain.tasks.score import References, read_text_table
from seqtrain.util.files import fields, read_keyed_lines

# In percent of the words.
_GOOD = 5
_POOR = 35
_USELESS = 80
_ERRORS_OF_AN_UNKNOWN_WORD = 2  # it takes a neighbour with it, or becomes two words
_FEW_SPEAKERS = 10
_PRETRAINED = "nvidia/parakeet-tdt-0.6b-v3"
_EXAMPLES = 3
_SHOWN_WORDS = 25


@dataclass(frozen=True)
class Verdict:
    rate: ErrorRate
    unknown: list[str]  # each time that a held-out word is not in the graph
    samples: list[tuple[list[str], list[str]]]  # what was said, and what was heard
    new_speakers: int | None  # held out; None if the corpus names no speakers
    speakers: int  # trained on
    hours: float
    options: BuildOptions
    before: ErrorRate | None = None  # of the pretrained model, and the next of the fine-tuned one
    after: ErrorRate | None = None
    notes: tuple[str, ...] = ()  # on what was trained on

    @classmethod
    def of(cls, places: Places, options: BuildOptions, vocabulary: Collection[str] | None) -> "Verdict":
        """With no `vocabulary`, any word can be spelled."""
        held_out = DataDir(places.held_out)
        before, after = (
            held_out_rate(places, each) if options.init and each.exists() else None
            for each in (places.decoded_before, places.decoded_after)
        )
        decoded = places.decoded
        if options.init and not (options.lm or options.lm_text):
            decoded = places.decoded_before if places.fine_tuned.exists() else places.decoded_after
        rate = held_out_rate(places, decoded)
        said = read_text_table(places.held_out)
        heard = read_text_table(decoded)
        known = {word.casefold() for word in vocabulary or ()}
        by_errors = sorted(rate.lengths, key=lambda key: len(rate.edits[key]) / max(rate.lengths[key], 1))
        typical = [by_errors[len(by_errors) * place // (_EXAMPLES + 1)] for place in range(1, _EXAMPLES + 1)]
        trained_on = DataDir(places.train).speakers
        speakers = set(trained_on.values())
        are_named = len(speakers) < len(trained_on)
        return cls(
            rate=rate,
            unknown=[word for words in said.values() for word in words if known and word.casefold() not in known],
            samples=[(said[key], heard.get(key, [])) for key in dict.fromkeys(typical)],
            new_speakers=len(set(held_out.speakers.values()) - speakers) if are_named else None,
            speakers=len(speakers),
            hours=Sizes.of(DataDir(places.train), trained_on).hours,
            options=options,
            before=before,
            after=after,
            notes=tuple(_notes_on_the_data(places)),
        )

    def lines(self) -> list[str]:
        rate = self.rate
        low, high = rate.interval()
        count = f"{rate.errors} errors in {rate.words} words; 95% interval {low:.1f} to {high:.1f}"
        lines = [f"Word error rate: {rate.percent:.1f}% ({count}).", *self._of_fine_tuning(), self._conditions()]
        lines += *self.notes, ""
        for said, heard in self.samples:
            lines += f"  said:  {_shortened(said)}", f"  heard: {_shortened(heard)}", ""
        commonest = [word for word, _ in Counter(self.unknown).most_common(_EXAMPLES)]
        such = f", such as {', '.join(commonest)}" if self.unknown else ""
        if not self.options.init:
            lines.append(f"Outside the vocabulary: {self._unknown_percent:.1f}% of the words{such}.")
        return [*lines, f"What would help most: {self.next_step()}"]

    def next_step(self) -> str:
        options = self.options
        percent = self.rate.percent
        unknown_errors = _ERRORS_OF_AN_UNKNOWN_WORD * self._unknown_percent
        length = spoken_length(self.hours)
        has_text = options.lm_text or options.lm
        if percent >= _USELESS and unknown_errors < percent / 2:
            return "check that the transcripts fit the recordings, and the language. This recogniser is of no use."
        if self.unknown and unknown_errors >= percent / (2 if has_text else 4):
            more = "more text" if has_text else "text"
            step = f"give --lm-text {more} like that which will be spoken. The same folder then needs no new training."
            return (
                f"{step} Or fine-tune a pretrained model, as with --init {_PRETRAINED}." if percent >= _POOR else step
            )
        if percent < _GOOD:
            return "try it on recordings from the place where it will be used, and add those that it gets wrong."
        if options.init:
            return (
                "build it again without --quick."
                if options.quick
                else f"add more transcribed speech. It has heard {length}."
            )
        if options.language in (None, LETTERS) and not options.lexicon:
            return "give --language, so that words are pronounced and not spelled."
        if percent >= _POOR:
            return f"fine-tune a pretrained model, as with --init {_PRETRAINED}. This one has heard only {length}."
        if options.quick and self.hours > 1:
            return "build it again without --quick."
        if self.new_speakers and self.speakers < _FEW_SPEAKERS:
            return f"record more speakers. It has heard only {self.speakers}."
        return f"add more transcribed speech. It has heard {length}."

    @property
    def _unknown_percent(self) -> float:
        return 100 * len(self.unknown) / max(self.rate.words, 1)

    def _of_fine_tuning(self) -> list[str]:
        before, after = self.before, self.after
        if not (before and after):
            return []
        change = f"Fine-tuning took it from {before.percent:.1f}% to {after.percent:.1f}%, without case or punctuation."
        return [f"{change} So the original is kept." if before.errors < after.errors else change]

    def _conditions(self) -> str:
        options = self.options
        has_own_lm = options.lm_text or not (options.lm or options.init)
        unseen = "neither the network nor the language model saw" if has_own_lm else "the network did not see"
        use = "chose the model" if options.init else "tuned the weights"
        measured = f"That is on {len(self.rate.lengths)} held-out utterances, which {unseen}, and which {use}."
        if self.new_speakers is None:
            return f"{measured} The corpus names no speakers, so new voices may fare worse."
        if self.new_speakers == 0:
            return f"{measured} Their speakers were trained on, so new voices will fare worse."
        return f"{measured} They are of {self.new_speakers} new speaker{'s' * (self.new_speakers > 1)}."


def _notes_on_the_data(places: Places) -> Iterator[str]:
    if places.cut.exists():
        yield f"The long recordings gave {_length_of(places.cut)} of speech that agrees with their transcripts."
    if places.faulty.exists():
        count = len(read_keyed_lines(places.faulty))
        faulty = "transcript was" if count == 1 else "transcripts were"
        yield f"{count} faulty {faulty} left out; see {places.faulty.name}."
    if places.labelled.exists():
        teacher = next(iter(read_keyed_lines(places.labelled / LABELLED).values()))
        yield f"The transcripts of {_length_of(places.labelled)} of speech are model-labelled, by {teacher}."
        if count := len(read_keyed_lines(places.held_out / LABELLED)):
            yield f"So are those of {count} held-out utterances. There the rate measures agreement with that model."


def _length_of(folder: Path) -> str:
    segments = map(fields, read_keyed_lines(folder / "segments").values())
    return spoken_length(sum(float(end) - float(start) for _, start, end, *_ in segments) / 3600)


def held_out_rate(places: Places, decoded: Path) -> ErrorRate:
    return References(places.held_out, fold_case=True, strips_punctuation=True).rate(decoded)


def _shortened(words: list[str]) -> str:
    return " ".join(words[:_SHOWN_WORDS]) + " ..." * (len(words) > _SHOWN_WORDS)
