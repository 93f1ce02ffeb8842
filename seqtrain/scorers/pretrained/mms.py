"""Meta's MMS: one wav2vec2 for over a thousand languages, with adapters and a head for each."""

from typing import Any

from seqtrain.scorers.pretrained.library import Repository
from seqtrain.scorers.pretrained.wav2vec2 import Wav2Vec2


class Mms(Wav2Vec2):
    @classmethod
    def adapt(cls, network: Any, repository: Repository) -> None:
        if repository.language and len(cls.languages(repository)) > 1:
            network.config._name_or_path = repository.name  # where it looks for the adapters
            network.load_adapter(repository.language)
