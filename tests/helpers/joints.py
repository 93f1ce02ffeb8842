"""Tiny random joints, and all the paths through them."""

import math
from collections import defaultdict

import numpy as np

from seqtrain.kernels.softmax import log_softmax
from seqtrain.transducer.stepping import SteppingJoint, parameter_shapes


def random_joint(settings, rng):
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in parameter_shapes(settings).items()}
    return SteppingJoint(settings, arrays)


def all_paths(joint, encoded, most_in_a_frame, prediction=None, frame=0, emitted=0):
    """Yield each path's labels, its score, and whether it ends with a blank that lands on the last frame's end."""
    settings = joint.settings
    prediction = prediction or joint.start()
    logits = joint.logits(encoded[frame], prediction.vector).astype(float)
    tokens = log_softmax(logits[: settings.labels])
    for token in range(settings.labels if emitted < most_in_a_frame else 1):
        timings = (
            zip(settings.durations, log_softmax(logits[settings.labels :]), strict=True)
            if settings.durations
            else [(int(not token), 0)]
        )
        after = joint.after([prediction], [token])[0] if token else prediction
        for step, timing in timings:
            own = (token,) if token else ()
            if frame + step >= len(encoded):
                yield own, tokens[token] + timing, not token and frame + step == len(encoded)
            elif token or step:
                for labels, score, lands in all_paths(
                    joint, encoded, most_in_a_frame, after, frame + step, 0 if step else emitted + 1
                ):
                    yield own + labels, tokens[token] + timing + score, lands


def totals_of(paths):
    totals = defaultdict(lambda: -math.inf)
    for labels, score, _ in paths:
        totals[labels] = np.logaddexp(totals[labels], score)
    return dict(totals)
