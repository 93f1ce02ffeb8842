"""Tiny random checkpoints as transformers saves them, and what transformers itself computes from one."""

import json
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
transformers = pytest.importorskip("transformers", reason="transformers is not installed")

TOKENS = ["a", "b", "c", "<unk>", "|", "d", "<pad>", "e", "f"]  # the blank is not the first

_TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [16, 16, 16],
    "conv_stride": [10, 8, 4],
    "conv_kernel": [40, 8, 4],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": len(TOKENS),
    "pad_token_id": TOKENS.index("<pad>"),
}


def save_tiny(folder, model_type="wav2vec2", has_head=True, normalises=True, tokenizer=(), **fields):
    config = transformers.AutoConfig.for_model(model_type, **_TINY | fields)
    torch.manual_seed(0)
    network = (transformers.AutoModelForCTC if has_head else transformers.AutoModel).from_config(config)
    if has_head:
        for parameter in network.lm_head.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
    network.save_pretrained(folder)
    is_bert = model_type == "wav2vec2-bert"
    extractor = transformers.SeamlessM4TFeatureExtractor if is_bert else transformers.Wav2Vec2FeatureExtractor
    extractor(do_normalize=normalises).save_pretrained(folder)
    if has_head:
        vocabulary = Path(folder, "vocab.json")
        vocabulary.write_text(json.dumps({token: number for number, token in enumerate(TOKENS)}))
        special = {"bos_token": None, "eos_token": None} | dict(tokenizer)
        transformers.Wav2Vec2CTCTokenizer(str(vocabulary), **special).save_pretrained(folder)


def recognised_by_transformers(name, waveforms):
    """Each waveform's log-probabilities, with the blank's column first, and its words."""
    network = transformers.AutoModelForCTC.from_pretrained(name).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(name)
    blank = tokenizer.pad_token_id
    scores = {}
    words = {}
    for key, samples in waveforms.items():
        with torch.no_grad():
            inputs = extractor(samples, sampling_rate=16000, return_tensors="pt", pad_to_multiple_of=None)
            logits = network(inputs[extractor.model_input_names[0]]).logits[0]
        order = [blank, *(column for column in range(logits.shape[1]) if column != blank)]
        scores[key] = logits.log_softmax(1)[:, order].numpy()
        words[key] = tokenizer.decode(logits.argmax(1)).split()
    return scores, words


PIECES = ["<unk>", "<pad>", *"\u2581abcdefABCDEF.,", "\u2581a", "\u2581b", "ce", "ad", "<blank>"]
PARAKEETS = {"ctc": "ParakeetForCTC", "rnnt": "ParakeetForRNNT", "tdt": "ParakeetForTDT"}


def save_parakeet(folder, kind, width=16, layers=2, letters="", joint_width=12):
    import tokenizers

    pieces = [*dict.fromkeys([*PIECES[:-1], *letters]), *([] if kind == "ctc" else PIECES[-1:])]
    merges = [("\u2581", "a"), ("\u2581", "b"), ("c", "e"), ("a", "d")]
    numbers = {piece: number for number, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(numbers, merges, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens([piece for piece in pieces if piece.startswith("<")])
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>")
    tokenizer.save_pretrained(folder)
    # Some versions of transformers cannot make this processor without librosa.
    features = {"feature_extractor_type": "ParakeetFeatureExtractor", "feature_size": 16, "sampling_rate": 16000}
    features |= {"hop_length": 160, "n_fft": 512, "preemphasis": 0.97, "win_length": 400}
    processor = {"processor_class": "ParakeetProcessor", "blank_token": "<blank>", "feature_extractor": features}
    Path(folder, "processor_config.json").write_text(json.dumps(processor))

    encoder = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 2, "intermediate_size": width}
    encoder |= {"num_mel_bins": 16, "subsampling_conv_channels": 8, "initializer_range": 0.3, "layerdrop": 0.0}
    fields = {"encoder_config": encoder, "vocab_size": len(pieces), "pad_token_id": 1}
    blank = len(pieces) - 1
    if kind != "ctc":
        fields |= {"blank_token_id": blank, "decoder_hidden_size": joint_width}
    torch.manual_seed(0)
    network = getattr(transformers, PARAKEETS[kind])(transformers.AutoConfig.for_model(f"parakeet_{kind}", **fields))
    for layer in network.encoder.layers:
        layer.conv.norm.running_var.uniform_(0.5, 2)
    if kind != "ctc":
        network.joint.head.bias.detach()[blank] = 2
        if kind == "tdt":
            network.joint.head.bias.detach()[len(pieces)] = -9  # transformers would stay in a frame for ever
        of_durations = list(range(len(pieces), len(network.joint.head.bias))) or None
        generation = {"decoder_start_token_id": blank, "pad_token_id": 1, "suppress_tokens": of_durations}
        network.generation_config = transformers.GenerationConfig(**generation)
    network.save_pretrained(folder)


def words_by_parakeet(name, kind, waveforms):
    network = getattr(transformers, PARAKEETS[kind]).from_pretrained(name).eval()
    processor = transformers.AutoProcessor.from_pretrained(name)
    words = {}
    for key, samples in waveforms.items():
        found = network.generate(**processor(samples, sampling_rate=16000))
        words[key] = processor.decode(getattr(found, "sequences", found)[0], skip_special_tokens=True).split()
    return words
