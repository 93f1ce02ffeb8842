"""`seqtrain lang`."""

import logging
from pathlib import Path

import msgspec

from seqtrain.graphs.lang import LANG_VERSION, LEXICON, USUAL_SILENCE_PROBABILITY, Lang, read_words
from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.phone_set import SPACE, PhoneSet
from seqtrain.graphs.positions import with_positions
from seqtrain.graphs.pronunciations import completed
from seqtrain.graphs.units import Units
from seqtrain.model.model_file import load_model
from seqtrain.util.errors import InputError, examples, flag, located
from seqtrain.util.outputs import hold, together
from seqtrain.util.settings import convert
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)


@together()
def make_lang(
    lexicon_path: Path,
    folder: Path,
    *,
    topology: str | None = None,
    context: str | None = None,
    model_path: Path | None = None,
    silence: str | None = None,
    silence_probability: float = USUAL_SILENCE_PROBABILITY,
    unknown: str | None = None,
    language: str | None = None,
    word_positions: bool = False,
) -> None:
    hold(folder)
    silence = silence and normalised(silence)
    if model_path:
        phone_set, lexicon = _in_phones_of(model_path, lexicon_path, language)
        if word_positions and not phone_set.has_positions:
            raise InputError(f"--word-positions is given, but the phones of {model_path} have none")
        _check_as_in_model(phone_set, topology=topology, context=context, silence_phone=silence)
    else:
        lexicon = _pronounced(lexicon_path, language)
        if word_positions:
            lexicon = _with_positions(lexicon, {silence} if silence else {"sil", "SIL"})
        with located(lexicon_path):
            phone_set = _phones_of(lexicon, topology or "chain", context or "monophone", silence)
    fields = {
        **msgspec.structs.asdict(phone_set),
        "format_version": LANG_VERSION,
        "silence_probability": silence_probability,
        "unknown": unknown and normalised(unknown),
        "language": language,
        "lexicon": dict(sorted(lexicon.items())),
    }
    with located(lexicon_path):
        lang = convert(fields, Lang)
        pdfs = lang.topology.pdf_of_id.max() + 1
    is_in_place = (folder / LEXICON).exists() and lexicon_path.samefile(folder / LEXICON)
    keeps_lexicon = is_in_place and not (model_path or language or word_positions)
    lang.check_target(folder, keeps_lexicon)
    lang.save(folder, keeps_lexicon)
    sizes = f"{len(lexicon)} words, {len(lang.phones)} phones, {pdfs} pdfs"
    log.info("%s; for lattice criteria use `train --silence-phones %s`", sizes, ":".join(map(str, lang.pauses)))


def _pronounced(path: Path, language: str | None) -> Lexicon:
    return completed(read_words(path, needs_phones=False), language) if language else read_words(path)


def _with_positions(lexicon: Lexicon, silences: set[str]) -> Lexicon:
    """A word that is only a pause stays one."""
    return {
        word: [each if silences.issuperset(each) else with_positions(each) for each in variants]
        for word, variants in lexicon.items()
    }


def _phones_of(lexicon: Lexicon, topology: str, context: str, silence: str | None) -> PhoneSet:
    phones = Units.collect("phone", [], lexicon).symbols
    if topology != "ctc":
        silence = silence or ("sil" if "sil" in phones else "SIL")
        phones = (silence, *(phone for phone in phones if phone != silence))
    elif silence:
        raise InputError("--silence-phone does not apply to the ctc topology, where blank covers silence")
    elif SPACE in phones:
        silence = SPACE
    return convert({"topology_name": topology, "context": context, "phones": phones, "silence": silence}, PhoneSet)


def _in_phones_of(model_path: Path, lexicon_path: Path, language: str | None) -> tuple[PhoneSet, Lexicon]:
    """Take a model's phones or units, and keep the words that can be spelled in them."""
    model = load_model(model_path)
    if model.outputs.joint:
        raise InputError(f"{model_path} is a transducer, which takes no graph")
    phone_set = model.outputs.named
    if phone_set is None:
        raise InputError(f"{model_path} does not record its phones; use the lang directory that it was trained with")
    units = model.outputs.units
    needs_phones = units is None or units.kind == "phone"
    lexicon = _pronounced(lexicon_path, language) if needs_phones else read_words(lexicon_path, needs_phones=False)
    spelled = {}
    for word, variants in lexicon.items():
        candidates = [units.spell(word)] if units and not needs_phones else map(phone_set.own, variants)
        if kept := list(dict.fromkeys(filter(None, candidates))):
            spelled[word] = kept
    lost = [word for word in lexicon if word not in spelled]
    if units and not needs_phones:
        in_other_case = [word for word in lost if units.spell(word.upper()) or units.spell(word.lower())]
        if len(in_other_case) > len(spelled):
            raise InputError(f"{lexicon_path}: {examples(in_other_case)} are in another letter case than {model_path}")
    if not spelled:
        raise InputError(f"{lexicon_path}: none of its words can be spelled in {examples(phone_set.phones)}")
    if lost:
        log.warning("%d words cannot be spelled in the model's units, and are left out: %s", len(lost), examples(lost))
    return phone_set, spelled


def _check_as_in_model(phone_set: PhoneSet, **options: str | None) -> None:
    fixed = {"topology": phone_set.topology_name, "context": phone_set.context, "silence_phone": phone_set.silence}
    for name, value in options.items():
        if value not in (None, fixed[name]):
            raise InputError(f"{flag(name)} is {value}, but the model has {fixed[name] or 'none'}")
