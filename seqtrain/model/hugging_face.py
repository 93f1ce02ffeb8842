"""Models to and from the folders of transformers.

Weights come from safetensors, or else through PyTorch's `weights_only`. Neither can run code.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import UNSET

from seqtrain.features.front_end import FrontEnd
from seqtrain.model.model import Model
from seqtrain.scorers.modules import weights_to_come
from seqtrain.scorers.pretrained.families import family_of, pretrained_scorer
from seqtrain.scorers.pretrained.family import Family
from seqtrain.scorers.pretrained.library import Repository, transformers_library
from seqtrain.scorers.pretrained.mms import Mms
from seqtrain.scorers.settings import IMPORTED, Origin, ScorerSettings
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.scorers.torch_state import buffer_bytes, load_buffer_bytes, persistent_buffers, shared_tensor
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, examples

_MASK_VECTOR = "masked_spec_embed"  # only pretraining needs it, and many checkpoints lack it


def imported_model(repository: Repository) -> Model[StoredModule]:
    """Read a folder, or a model of the hub. One with no head gets a single output, which stands for none."""
    with _reading():
        if not repository.file("config.json"):
            raise InputError("it has no config.json")
        fields = transformers_library().PretrainedConfig.get_config_dict(repository.name)[0]
        family = family_of(fields)
        repository = _with_language(repository, family.languages(repository), issubclass(family, Mms))
        features = family.features(repository)
        network, parts = _loaded(repository, family, family.config_of(fields))
        config = family.config_of(network.config.to_dict())
        origin = Origin(json.dumps(config.to_dict(), sort_keys=True))
        origin, units = family.vocabulary(repository, config, origin) if "output" in parts else (origin, None)

    joint = family.joint_of(config)
    labels = config.vocab_size if "output" in parts else 1
    if origin.blank not in range(labels):
        raise InputError(f"its blank is {origin.blank}, and it has {labels} outputs")
    is_ctc = "output" in parts and not joint
    outputs = Outputs(labels, softmax=is_ctc, has_blank=is_ctc, units=units, joint=joint)
    settings = ScorerSettings(name=IMPORTED, imported=origin, joint=joint or UNSET)
    with weights_to_come(settings):
        module = pretrained_scorer(settings, outputs.width)

    arrays = {name: np.zeros(each.shape, np.float32) for name, each in module.output.named_parameters("output")}
    for name, parameter in _parameters(parts).items():
        values = parameter.numpy(force=True)
        arrays[name] = values.reshape(arrays[name].shape) if name in arrays else values
    for name in _by_label(bool(joint)):
        arrays[name] = arrays[name][_blank_first(origin.blank, len(arrays[name]))]
    buffers = buffer_bytes(persistent_buffers(parts["base"]))
    stored = StoredModule(settings, 1, outputs.width, dict(sorted(arrays.items())), buffers, module.subsampling)
    return Model(FrontEnd.of_waveform(features), stored, outputs)


def export_model(model: Model[StoredModule], folder: Path) -> None:
    """Write the network, its tokenizer and its feature extractor into an empty folder. Further heads stay behind."""
    stored = model.scorer
    outputs = model.outputs
    fields = json.loads(stored.settings.origin.config)
    family = family_of(fields)
    origin, changes = family.exported(stored.settings.origin, outputs.units, outputs.count, outputs.joint)
    config = family.config_of({**fields, **changes})

    arrays = dict(stored.arrays)
    for name in "output.weight", "output.bias":
        arrays[name] = arrays[name][: outputs.columns]
    for name in _by_label(bool(outputs.joint)):
        arrays[name] = arrays[name][np.argsort(_blank_first(origin.blank, len(arrays[name])))]
    kind = family.network_class(config)
    with weights_to_come(stored.settings):
        network = kind.from_config(config) if hasattr(kind, "from_config") else kind(config)
    parts = family.parts(network)
    _give(arrays, _parameters(parts))
    load_buffer_bytes(persistent_buffers(parts["base"]), stored.buffers)
    network.save_pretrained(folder)
    family.write_processor(folder, config, origin, outputs.units, model.front_end.settings)


def _give(arrays: Mapping[str, Floats], parameters: Mapping[str, torch.nn.Parameter]) -> None:
    if misfits := sorted(arrays.keys() ^ parameters.keys()):
        raise InputError(f"its weights do not fit transformers' model: {examples(misfits)}")
    for name, parameter in parameters.items():
        parameter.data = shared_tensor(arrays[name]).view(parameter.shape)


@contextmanager
def _reading() -> Iterator[None]:
    """transformers and the hub's client raise errors of many kinds, with advice on further lines."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if "weights_only" in str(error):
            cause = "its pickled weights hold more than tensors, and could run code"
        raise InputError(f"transformers cannot read it: {cause}") from error


def _with_language(repository: Repository, languages: list[str], has_adapters: bool) -> Repository:
    chosen = repository.language or (languages[0] if len(languages) == 1 else None)
    if languages and not (chosen or has_adapters):  # its one head is for the language that its tokenizer names
        chosen = repository.tokenizer_fields().get("target_lang")
    if chosen and not languages:
        raise InputError(f"it has no languages to choose from, so `{chosen}` does not apply")
    if languages and chosen not in languages:
        near = [name for name in languages if chosen and name[:2] == chosen[:2]] or languages
        found = f"it lacks the language `{chosen}`" if chosen else f"it has {len(languages)} languages"
        raise InputError(f"{found}; name one as in {repository.name}:{near[0]}. There are {examples(near, 10)}")
    return replace(repository, language=chosen)


def _loaded(repository: Repository, family: type[Family], config: Any) -> tuple[Any, dict[str, torch.nn.Module]]:
    """Load transformers' network, and find our parts in it. They lack "output" if the checkpoint has no head."""
    config.vocab_size = getattr(config, "vocab_size", None) or 1
    options = {"weights_only": True, "trust_remote_code": False, "output_loading_info": True, "dtype": torch.float32}
    network, report = family.network_class(config).from_pretrained(repository.name, config=config, **options)
    family.adapt(network, repository)

    parts = family.parts(network)
    missing = {
        id(values) for key, values in network.state_dict(keep_vars=True).items() if key in report["missing_keys"]
    }
    lacking = {name: values for name, values in _parameters(parts).items() if id(values) in missing}
    if "output.weight" in lacking and not family.joint_of(config):
        del parts["output"]
    if needed := sorted(name for name in lacking if name in _parameters(parts) and _MASK_VECTOR not in name):
        raise InputError(f"its weights lack {examples(name.removeprefix('base.') for name in needed)}")
    for values in lacking.values():
        values.detach().zero_()
    return network, parts


def _parameters(parts: Mapping[str, torch.nn.Module]) -> dict[str, torch.nn.Parameter]:
    return {name: each for prefix, part in parts.items() for name, each in part.named_parameters(prefix)}


def _by_label(is_transducer: bool) -> tuple[str, ...]:
    """Name the parameters that have a row for each label."""
    if is_transducer:
        return "joint.embedding.weight", "joint.head.weight", "joint.head.bias"
    return "output.weight", "output.bias"


def _blank_first(blank: int, rows: int) -> list[int]:
    """List the original rows in the order of ours."""
    return [blank, *(row for row in range(rows) if row != blank)]
