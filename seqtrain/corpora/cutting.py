"""The lists of stretches that are cut from a data directory's utterances."""

from collections.abc import Mapping, Sequence

from seqtrain.corpora.lists import LABELLED, Lists
from seqtrain.util.files import fields

Stretch = tuple[float, float, list[str]]  # seconds from its utterance's start, and words


def cut_lists(whole: Lists, stretches: Mapping[str, Sequence[Stretch]], labeller: str | None = None) -> Lists:
    """`labeller` is the model that wrote the words, if one did."""
    keyed: dict[str, dict[str, str]] = {name: {} for name in ("wav.scp", "segments", "text", "utt2spk")}
    speakers = whole.speakers
    for key, own in stretches.items():
        recording, offset, _, *channel = fields(whole.keyed.get("segments", {}).get(key, f"{key} 0 -1"))
        for start, end, words in own:
            name = f"{key}-{round(100 * start):08}"
            times = (f"{float(offset) + time:.10g}" for time in (start, end))
            keyed["wav.scp"][recording] = whole.keyed["wav.scp"][recording]
            keyed["segments"][name] = " ".join([recording, *times, *channel])
            keyed["text"][name] = " ".join(words)
            keyed["utt2spk"][name] = speakers[key]
    if labeller:
        keyed[LABELLED] = dict.fromkeys(keyed["text"], labeller)
    return Lists(keyed)


def whole_recordings(segmented: Lists) -> Lists:
    """Make one utterance of each recording, with a line of text for each of its segments."""
    lines: dict[str, list[str]] = {}
    speakers = {}
    for key, speaker in segmented.speakers.items():
        recording = fields(segmented.keyed["segments"][key])[0]
        lines.setdefault(recording, []).append(segmented.keyed["text"][key])
        speakers[recording] = speaker
    texts = {recording: "\n".join(own) for recording, own in lines.items()}
    return Lists({"wav.scp": segmented.keyed["wav.scp"], "text": texts, "utt2spk": speakers})
