"""Choosing the reader that a front end needs."""

from collections.abc import Sequence

from seqtrain.features.front_end import FeatureSettings
from seqtrain.inputs.feature_reader import FeatureReader
from seqtrain.inputs.protocol import Inputs
from seqtrain.inputs.waveform_reader import WaveformReader
from seqtrain.kaldi.data_dir import DataDir


def open_inputs(data: DataDir, settings: FeatureSettings, speeds: Sequence[float] = (1.0,)) -> Inputs:
    return WaveformReader(data, settings, speeds) if settings.takes_waveform else FeatureReader(data, settings)
