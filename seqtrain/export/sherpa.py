"""What sherpa-onnx needs of a model.

It computes the features itself, in a way that depends on the family of the model. Those of its FireRedASR family are
Kaldi's plain filterbanks, which are ours, and its Omnilingual family takes the waveform. So an export passes as
one of these.
"""

from seqtrain.graphs.word_pieces import WORD_MARK
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights

_WAVEFORM_RATE = 16000


def obstacles(model: Model[ScorerWeights]) -> list[str]:
    """Give each reason why sherpa-onnx cannot run the model, with the settings that would serve."""
    front_end = model.front_end
    extraction = front_end.extraction
    found = []
    if not (model.outputs.has_blank and model.outputs.units):
        found.append("it decodes only CTC with named units, as `seqtrain train --criterion ctc` gives")
    if front_end.settings.takes_waveform:
        if (front_end.settings.rate, front_end.settings.cmvn) != (_WAVEFORM_RATE, "mean-var"):
            found.append('it normalises a waveform at 16 kHz, as features.sample_rate = 16000 and cmvn = "mean-var" do')
    elif extraction is None or extraction.kind != "fbank" or extraction.use_energy:
        found.append("it computes only filterbanks with no energy, as `seqtrain features --kind fbank` does")
    return found


def loader(model: Model[ScorerWeights]) -> str:
    extraction = model.front_end.extraction
    if extraction is None:
        return "omnilingual"
    return f"fire_red_asr_ctc, with a sample rate of {extraction.sample_rate} and {extraction.num_mel_bins} features"


def metadata(model: Model[ScorerWeights]) -> dict[str, str]:
    """The graph does its own CMVN, so the one that sherpa-onnx applies changes nothing."""
    if model.front_end.settings.takes_waveform:
        return {"model_type": "omnilingual-asr"}
    dim = model.front_end.dim
    return {
        "model_type": "fire-red-asr-2-ctc",
        "cmvn_mean": ",".join(["0"] * dim),
        "cmvn_inv_stddev": ",".join(["1"] * dim),
    }


def tokens(model: Model[ScorerWeights]) -> list[str]:
    """Name the outputs. sherpa-onnx joins tokens with nothing between them, and turns the word mark into a space."""
    units = model.outputs.units
    if units is None:
        return model.outputs.names()
    before = WORD_MARK if units.kind in ("word", "phone") else ""
    return ["<blk>", *(before + symbol.replace(" ", WORD_MARK) for symbol in units.symbols)]
