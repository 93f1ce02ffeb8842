"""How good a build's recogniser is, and the one step that would help it most."""

from collections import Counter
from dataclasses import dataclass

from seqtrain.decoding.error_rate import ErrorRate
from seqtrain.graphs.lang import load_lang
from seqtrain.graphs.pronunciations import LETTERS
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.tasks.build.inputs import BuildOptions
from seqtrain.tasks.build.sizes import spoken_length
from seqtrain.tasks.build.stages import Places
from seqtrain.tasks.score import References, read_text_table

# In percent of the words.
_GOOD = 5
_POOR = 35
_USELESS = 80
_ERRORS_OF_AN_UNKNOWN_WORD = 2  # it takes a neighbour with it, or becomes two words
_LITTLE_SPEECH = 3  # hours
_FEW_SPEAKERS = 10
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

    @classmethod
    def of(cls, places: Places, hours: float, options: BuildOptions) -> "Verdict":
        held_out = DataDir(places.held_out)
        rate = References(places.held_out, fold_case=True).rate(places.decoded)
        said = read_text_table(places.held_out)
        heard = read_text_table(places.decoded)
        known = {word.casefold() for word in load_lang(places.graph).lexicon}
        by_errors = sorted(rate.lengths, key=lambda key: len(rate.edits[key]) / max(rate.lengths[key], 1))
        typical = [by_errors[len(by_errors) * place // (_EXAMPLES + 1)] for place in range(1, _EXAMPLES + 1)]
        trained_on = DataDir(places.train).speakers
        speakers = set(trained_on.values())
        are_named = len(speakers) < len(trained_on)
        return cls(
            rate=rate,
            unknown=[word for words in said.values() for word in words if word.casefold() not in known],
            samples=[(said[key], heard.get(key, [])) for key in dict.fromkeys(typical)],
            new_speakers=len(set(held_out.speakers.values()) - speakers) if are_named else None,
            speakers=len(speakers),
            hours=hours,
            options=options,
        )

    def lines(self) -> list[str]:
        rate = self.rate
        low, high = rate.interval()
        count = f"{rate.errors} errors in {rate.words} words; 95% interval {low:.1f} to {high:.1f}"
        lines = [f"Word error rate: {rate.percent:.1f}% ({count}).", self._conditions(), ""]
        for said, heard in self.samples:
            lines += f"  said:  {_shortened(said)}", f"  heard: {_shortened(heard)}", ""
        commonest = [word for word, _ in Counter(self.unknown).most_common(_EXAMPLES)]
        such = f", such as {', '.join(commonest)}" if self.unknown else ""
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
            return f"give --lm-text {more} like that which will be spoken. The same folder then needs no new training."
        if percent < _GOOD:
            return "try it on recordings from the place where it will be used, and add those that it gets wrong."
        if options.language in (None, LETTERS) and not options.lexicon:
            return "give --language, so that words are pronounced and not spelled."
        if options.quick and self.hours > 1:
            return "build it again without --quick."
        if percent >= _POOR and self.hours < _LITTLE_SPEECH:
            return f"fine-tune a pretrained model (docs/pretrained.md). It has heard only {length}."
        if self.new_speakers and self.speakers < _FEW_SPEAKERS:
            return f"record more speakers. It has heard only {self.speakers}."
        return f"add more transcribed speech. It has heard {length}."

    @property
    def _unknown_percent(self) -> float:
        return 100 * len(self.unknown) / max(self.rate.words, 1)

    def _conditions(self) -> str:
        unseen = "the network did not see" if self.options.lm else "neither the network nor the language model saw"
        measured = (
            f"That is on {len(self.rate.lengths)} held-out utterances, which {unseen}, and which tuned the weights."
        )
        if self.new_speakers is None:
            return f"{measured} The corpus names no speakers, so new voices may fare worse."
        if self.new_speakers == 0:
            return f"{measured} Their speakers were trained on, so new voices will fare worse."
        return f"{measured} They are of {self.new_speakers} new speaker{'s' * (self.new_speakers > 1)}."


def _shortened(words: list[str]) -> str:
    return " ".join(words[:_SHOWN_WORDS]) + " ..." * (len(words) > _SHOWN_WORDS)
