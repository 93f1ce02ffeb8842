"""SRT and WebVTT."""

import html
import re

from seqtrain.recognition.cues import Subtitle, subtitles_of
from seqtrain.recognition.words import Transcription

# Many players show SRT as it is, so there a lone & stays. Braces and a few backslashes are their other kind of tag.
_SRT_MARKUP = re.compile(r"[<>{}]|&(?=#?\w+;)|\\(?=[Nnh])")
_VTT_MARKUP = re.compile(r"[<>&]")


def srt(transcription: Transcription) -> str:
    shown = [cue for cue in subtitles_of(transcription) if cue.start is not None]
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_lines(cue, _SRT_MARKUP)}\n\n" for number, cue in enumerate(shown, 1)
    )


def vtt(transcription: Transcription) -> str:
    """A passage that was not found becomes a note, which no player shows."""
    blocks = (
        f"{'NOTE not found' if cue.start is None else _times(cue, '.')}\n{_lines(cue, _VTT_MARKUP)}\n\n"
        for cue in subtitles_of(transcription)
    )
    return "WEBVTT\n\n" + "".join(blocks)


def _lines(cue: Subtitle, markup: re.Pattern[str]) -> str:
    """Escape what a player would take for a tag or a time."""
    return markup.sub(_entity, "\n".join(cue.lines))


def _entity(match: re.Match[str]) -> str:
    return html.escape(match[0]) if match[0] in "<>&" else f"&#{ord(match[0])};"


def _times(cue: Subtitle, decimal_mark: str) -> str:
    def stamp(time: float) -> str:
        seconds, milliseconds = divmod(round(1000 * time), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"

    return f"{stamp(cue.start or 0)} --> {stamp(cue.end)}"
