"""A training step of a network the size of wav2vec2-base, beside the plain loop of transformers and PyTorch.

Its weights and its audio are random, so nothing is downloaded.
"""

import copy
import json
from contextlib import contextmanager

import numpy as np

from benchmarks.harness import Row, agreement, cpu_clock, in_turn, library, timed
from seqtrain.engines.loading import open_engine
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.building import set_precision
from seqtrain.scorers.precision import tile_for
from seqtrain.tasks.hugging_face import import_hf
from seqtrain.training.preparation import Preparation, RunOptions
from seqtrain.training.request import Request
from seqtrain.training.windows import Epoch
from seqtrain.util.files import write_keyed_lines

RATE = 16000
SECONDS = 4.2, 4.1, 4.0, 3.9  # a batch of like lengths
LABELS = 30
LEARNING_RATE = 1e-6
ROUNDS = 9


def write_checkpoint_and_data(work):
    """Returns the network, and each utterance's samples and labels. LayerDrop would make a step's work random."""
    transformers = library("transformers")
    network = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(layerdrop=0.0, apply_spec_augment=False))
    network.save_pretrained(work / "checkpoint")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(work / "checkpoint")
    letters = [chr(ord("\u0430") + number) for number in range(network.config.vocab_size - 2)]
    vocabulary = work / "checkpoint/vocab.json"
    vocabulary.write_text(json.dumps({token: number for number, token in enumerate(["<pad>", "|", *letters])}))
    special = dict.fromkeys(["bos_token", "eos_token", "unk_token"])
    transformers.Wav2Vec2CTCTokenizer(str(vocabulary), **special).save_pretrained(work / "checkpoint")

    rng = np.random.default_rng(0)
    waveforms = [0.1 * rng.standard_normal(int(seconds * RATE), np.float32) for seconds in SECONDS]
    labels = rng.integers(2, network.config.vocab_size, (len(SECONDS), LABELS))
    for number, samples in enumerate(waveforms):
        library("soundfile").write(work / f"{number}.wav", samples, RATE, "FLOAT")
    write_keyed_lines(work / "data/wav.scp", {str(i): str(work / f"{i}.wav") for i in range(len(SECONDS))})
    write_keyed_lines(
        work / "data/text", {str(i): "".join(letters[n - 2] for n in own) for i, own in enumerate(labels)}
    )
    return network, waveforms, labels


def plain_loop(network, waveforms, labels, precision, device):
    """Returns the step, and the first utterance's loss."""
    torch = library("torch")
    network = network.to(device)
    network.freeze_feature_encoder()
    parameters = [each for each in network.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(parameters, LEARNING_RATE, fused=True)
    normalised = [torch.tensor((each - each.mean()) / each.std()) for each in waveforms]
    padded = torch.nn.utils.rnn.pad_sequence(normalised, batch_first=True)
    targets = torch.tensor(labels)
    with torch.no_grad():
        first_loss = network.eval()(padded[:1].to(device), labels=targets[:1].to(device)).loss.item()
    network.train()

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = network(padded.to(device), labels=targets.to(device)).loss
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()

    return step, first_loss


@contextmanager
def our_loop(work, precision, device):
    """Gives the step, and the first utterance's loss."""
    flags = {
        "supervision": {"criterion": "ctc"},
        "optimiser": {"learning_rate": LEARNING_RATE},
        "training": {"valid_share": 0.0},
    }
    options = RunOptions(init=work / "model", cuda=device == "cuda")
    run = Preparation(work / "data", Request(flags=flags), options, Ranks()).complete()
    plain, training = (Epoch(run.corpus, number, run.model.front_end, run.config) for number in (0, 1))
    window = list(map(training.load, run.corpus.lengths))
    with open_engine(run.model.scorer, run.objective, run.config.engine_settings(1, 1, run.groups)) as engine:
        first_loss = engine.evaluate([plain.load("0")]).totals.sums["loss"]
        set_precision(run.model.scorer, precision)
        yield lambda: engine.step(window, 0.5, Ranks()), first_loss


def beside_a_plain_loop(work, device="cpu", clock=cpu_clock):
    network, waveforms, labels = write_checkpoint_and_data(work)
    import_hf(str(work / "checkpoint"), work / "model")
    for precision in ["float32", "bf16"] if device == "cuda" or tile_for("bf16") else ["float32"]:
        theirs, expected = plain_loop(copy.deepcopy(network), waveforms, labels, precision, device)
        with our_loop(work, precision, device) as (ours, found):
            agreed = agreement("relative losses", [np.array(found / expected)], [1], 1e-3)
            ours()
            theirs()
            seconds = in_turn(timed(ours, clock), timed(theirs, clock), ROUNDS)
        yield Row(f"A fine-tuning step in {precision}, wav2vec2-base", "A plain PyTorch loop", agreed, *seconds)
