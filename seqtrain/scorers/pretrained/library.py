"""transformers itself, and the files of one of its models."""

from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from seqtrain.util.extras import from_extra
from seqtrain.util.settings import Table


def transformers_library() -> ModuleType:
    from_extra("hf", "torch")
    library = from_extra("hf", "transformers")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def plain_config(model_type: str, fields: Table) -> Any:
    """Build a configuration. Keys that its class lacks are dropped, and with them all that could name code."""
    library = transformers_library()
    kind = library.CONFIG_MAPPING[model_type]
    own_keys = kind().to_dict().keys() - library.PretrainedConfig().to_dict().keys()
    return kind(**{key: value for key, value in fields.items() if key in own_keys or key.endswith("_token_id")})


@dataclass(frozen=True)
class Repository:
    """A folder, or a model of the hub."""

    name: str
    language: str | None = None

    def file(self, name: str) -> Path | None:
        if Path(self.name).is_dir():
            return Path(self.name, name) if Path(self.name, name).is_file() else None
        hub = from_extra("hf", "transformers.utils.hub")
        found = hub.cached_file(self.name, name, _raise_exceptions_for_missing_entries=False)
        return Path(found) if found else None

    def feature_fields(self) -> Table | None:
        if not (self.file("preprocessor_config.json") or self.file("processor_config.json")):
            return None
        fields, _ = transformers_library().Wav2Vec2FeatureExtractor.get_feature_extractor_dict(self.name)
        return dict(fields)

    def tokenizer_fields(self) -> Table:
        return dict(from_extra("hf", "transformers.models.auto.tokenization_auto").get_tokenizer_config(self.name))
