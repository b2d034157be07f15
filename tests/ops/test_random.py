import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.stateful import built, check_steps, op, raw, refused, run

SEEDS = {"seed": -3, "seed2": 7}


def test_seeded_ops_give_the_values_of_tensorflow_in_every_run():
    def steps():
        for op_type in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"):
            for dtype in (tf.float16, tf.float32, tf.float64):
                yield op(op_type, [3, 11], dtype=dtype, **SEEDS).outputs * 3
        for dtype in (np.int32, np.int64):
            yield op("RandomUniformInt", [9], dtype(-5), dtype(90), **SEEDS).outputs * 3
        yield refused(op("RandomUniformInt", [9], 5, 5))

    check_steps(steps)


@pytest.mark.parametrize(
    "build",
    [
        lambda **seeds: raw.RandomUniform(shape=[20000, 2], dtype=tf.float32, **seeds),
        lambda **seeds: raw.RandomGamma(shape=[20000], alpha=[0.5, 3.0], **seeds),
        lambda **seeds: raw.RandomPoissonV2(shape=[20000], rate=[0.5, 12.0], **seeds),
        lambda **seeds: raw.RandomShuffle(value=np.arange(40.0).reshape(20, 2), **seeds),
        lambda **seeds: tf.transpose(
            raw.Multinomial(logits=[[0, -np.inf, 1], [92, 90, 91]], num_samples=20000, **seeds)
        ),
    ],
)
def test_distribution_and_seeding(build):
    graph, (seeded, unseeded) = built(lambda: (build(**SEEDS), build()))
    first, second = gd.Session(graph), gd.Session(graph)
    got, want = run(first, seeded), build(**SEEDS).numpy()
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert gd.infer_shapes(graph)[graph.tensor(seeded.name)] == want.shape
    for moment in (np.mean, np.std):
        np.testing.assert_allclose(moment(got, axis=0), moment(want, axis=0), rtol=0.06)
    assert (run(second, seeded) == got).all()
    assert (run(first, seeded) != got).any()
    assert (run(first, unseeded) != run(second, unseeded)).any()


@pytest.mark.parametrize("state", [[1, 2, 3], [-5, -1, 7]])
def test_a_generator_gives_its_state_and_moves_on(state):
    def steps():
        handle = raw.VarHandleOp(dtype=tf.int64, shape=[3], shared_name="state")
        yield raw.AssignVariableOp(resource=handle, value=np.int64(state))
        for algorithm, count in [(1, 5), (3, 2**60 + 1), (1, 0)]:
            yield raw.RngReadAndSkip(resource=handle, alg=algorithm, delta=np.uint64(count))
        yield refused(raw.RngReadAndSkip(resource=handle, alg=9, delta=np.uint64(1)))

    check_steps(steps)
