"""Meta's MMS: one wav2vec2 for over a thousand languages, with adapters and a head for each."""

import json
from typing import Any

from seqtrain.scorers.pretrained.library import Repository
from seqtrain.scorers.pretrained.wav2vec2 import Wav2Vec2
from seqtrain.util.files import read_text


class Mms(Wav2Vec2):
    @classmethod
    def languages(cls, repository: Repository) -> list[str]:
        """One that was fine-tuned for a single language has a plain vocabulary."""
        file = repository.file("vocab.json")
        vocabulary = json.loads(read_text(file)) if file else {}
        return sorted(name for name, tokens in vocabulary.items() if isinstance(tokens, dict))

    @classmethod
    def adapt(cls, network: Any, repository: Repository) -> None:
        if repository.language and len(cls.languages(repository)) > 1:
            network.config._name_or_path = repository.name  # where it looks for the adapters
            network.load_adapter(repository.language)
