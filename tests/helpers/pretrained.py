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
    transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises).save_pretrained(folder)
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
            logits = network(extractor(samples, sampling_rate=16000, return_tensors="pt").input_values).logits[0]
        order = [blank, *(column for column in range(logits.shape[1]) if column != blank)]
        scores[key] = logits.log_softmax(1)[:, order].numpy()
        words[key] = tokenizer.decode(logits.argmax(1)).split()
    return scores, words
