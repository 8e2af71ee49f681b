"""Files with one recurrent layer."""

import numpy as np

from tests.frontend.tflite.files import FLOAT, Spec, options
from tests.frontend.tflite.random_layers import I8, Maker, lstm_inputs

BATCH, STEPS, DEPTH, UNITS = 2, 5, 3, 4


class Cells(Maker):
    """Odd seeds give int8 weights."""

    def __init__(self, seed):
        super().__init__(seed, np.float32)
        self.is_hybrid = seed % 2
        self.settings = {"fusedActivationFunction": self.pick(4, 4, 1), "asymmetricQuantizeInputs": self.count(0, 1)}

    def matrix(self, *shape):
        if self.is_hybrid:
            return self.constant(self.integers(shape, I8, -127), Spec(I8, self.scale(0.005)))
        return self.constant(self.noise(*shape) / 2)

    def vector(self, size):
        return self.constant(self.noise(size))

    def state(self, size):
        return self.tensor(FLOAT, (BATCH, size), isVariable=True)

    def sequence(self, has_time=True):
        if not has_time:
            return self.input(self.noise(BATCH, DEPTH))
        is_time_major = self.settings.setdefault("timeMajor", self.count(0, 1))
        return self.input(self.noise(*((STEPS, BATCH) if is_time_major else (BATCH, STEPS)), DEPTH))

    def rnn(self):
        return [self.matrix(UNITS, DEPTH), self.matrix(UNITS, UNITS), self.vector(UNITS), self.state(UNITS)]

    def lstm(self, outputs, norm=None):
        self.settings |= {"cellClip": self.pick(0.0, 0.6), "projClip": self.pick(0.0, 0.3)}
        weights, norms = lstm_inputs(self, DEPTH, UNITS, outputs, self.matrix, self.matrix, self.vector, norm)
        return weights, [self.state(outputs or UNITS), self.state(UNITS)], norms


def layer(name, seed):
    m = Cells(seed)
    x, results = m.sequence("SEQUENCE" in name), FLOAT
    if name.startswith("BI"):
        m.settings["mergeOutputs"] = m.count(0, 1)
        results, second = [FLOAT] * (2 - m.settings["mergeOutputs"]), m.pick(None, m.sequence())
        is_weighted = second is not None and (m.count(0, 1) or not m.settings["timeMajor"])
    if name == "SVDF":
        inputs, kind = [m.matrix(6, DEPTH), m.matrix(6, 4), m.vector(3), m.state(24)], "SVDF"
        m.settings["rank"] = 2
    elif name == "BIDIRECTIONAL_SEQUENCE_RNN":
        extra = [m.matrix(UNITS, DEPTH) if is_weighted else None for _ in range(2)]
        inputs, kind = [*m.rnn(), *m.rnn(), second, *extra], "BidirectionalSequenceRNN"
    elif name.endswith("RNN"):
        inputs, kind = m.rnn(), "RNN" if name == "RNN" else "SequenceRNN"
    elif name.startswith("BI"):
        (forward, first, _), (backward, last, _) = m.lstm(None), m.lstm(None)
        extra = [m.matrix(UNITS, DEPTH) if is_weighted and w else None for w in (*forward[:4], *backward[:4])]
        inputs, kind = [*forward, *backward, *first, *last, second, *extra], "BidirectionalSequenceLSTM"
    else:
        weights, state, norms = m.lstm(m.pick(None, 3), m.pick(None, m.vector))
        inputs, kind = [*weights, *state, *norms], "LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM"
    m.op(name, [x, *inputs], results, options(kind, **m.settings))
    return m


CELLS = [
    "SVDF",
    *(way + cell for way in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_") for cell in ("RNN", "LSTM")),
]
