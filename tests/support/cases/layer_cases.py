"""The cases of `operator_cases` whose reference is PyTorch's function of the same name."""

import numpy as np
import pytest


def pytorch(name, pick=None, **keywords):
    """A function of torch.nn.functional, on arrays."""

    def call(*arguments):
        torch = pytest.importorskip("torch")
        tensors = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
        result = getattr(torch.nn.functional, name)(*tensors, **keywords)
        return (result if pick is None else result[pick]).numpy()

    return call


def pytorch_recurrent(name):
    """One layer of torch.nn's module, with the arguments of our operator."""

    def call(x, state, w_ih, w_hh, b_ih, b_hh, reverse):
        torch = pytest.importorskip("torch")
        module = getattr(torch.nn, name)(w_ih.shape[1], w_hh.shape[1], dtype=torch.float64)
        module.load_state_dict(dict(zip(module.state_dict(), map(torch.tensor, (w_ih, w_hh, b_ih, b_hh)), strict=True)))
        order = slice(None, None, -1 if reverse else 1)
        first = torch.tensor(np.array(state))[..., None, :, :]
        with torch.no_grad():
            results, last = module(torch.tensor(x[order].copy()), tuple(first) if name == "LSTM" else first)
        return results.numpy()[order], [part[0].numpy() for part in last] if name == "LSTM" else last[0].numpy()

    return call


def filled(x, *shape, scale=1):
    """An array of any shape, made of the elements of x in another order, and varied in case those are few."""
    count = int(np.prod(shape))
    values = np.resize(np.roll(x, count), count) + np.sin(np.arange(count))
    return (values * scale).reshape(shape).astype(x.dtype)


def volume(x, rank, channels=4):
    return filled(x, 1 + x.size % 2, channels, *(4 + x.size % prime for prime in (7, 3, 2)[:rank]))


def convolution(rank):
    def arguments(x):
        weight = filled(x, 6, 2, *(3, 2, 1)[:rank])
        return (
            volume(x, rank),
            weight,
            filled(x, 6),
            1 + x.size % 2,
            x.size % 3,
            (2, 1, 1)[:rank] if x.size % 7 else 1,
            2,
        )

    return pytorch(f"conv{rank}d"), arguments


def transposed_convolution(rank):
    def arguments(x):
        strides = np.roll((2, 1, 3), x.size)[:rank].tolist()
        extras = [stride // 2 for stride in strides]
        weight = filled(x, 4, 3, *(3, 2, 2)[:rank])
        images = volume(x, rank)
        if rank == 3:  # so that the results for all the shapes fit on one tile together
            images = images[:1, :, :3, :3, :3]
        return images, weight, filled(x, 6), strides, x.size % 2, extras, 2, 1 + x.size % 5 % 2

    return pytorch(f"conv_transpose{rank}d"), arguments


def max_pooling(rank):
    return pytorch(f"max_pool{rank}d"), lambda x: (volume(x, rank), 3, 2, 1, 1 + x.size % 2, x.size % 3 == 0)


def average_pooling(rank):
    return pytorch(f"avg_pool{rank}d"), lambda x: (volume(x, rank), 3, 2, 1, x.size % 3 == 0, x.size % 2 == 0)


def recurrent(name, gates):
    def arguments(x):
        width, batch = 3 + x.size % 17, 1 + x.size % 3
        state = filled(x, batch, width, scale=0.1)
        weights = [filled(x, gates * width, *columns, scale=0.05) for columns in ([5], [width], [], [])]
        return filled(x, 4, batch, 5), [state, -state] if name == "LSTM" else state, *weights, x.size % 2 == 1

    return pytorch_recurrent(name), arguments


def interpolate_arguments(x):
    return volume(x, 2), (3 + x.size % 13, 5), None, ("nearest", "bilinear", "bicubic")[x.size % 3]


def grid_sample_arguments(x):
    image = volume(x, 2)
    return image, np.sin(filled(x, len(image), 3, 5, 2)), "bilinear", "zeros", x.size % 2 == 1


def batch_norm_arguments(x):
    return volume(x, 2), filled(x, 4), np.abs(filled(x, 4)), filled(-x, 4), filled(2 * x, 4)


def cross_entropy(logits, labels):
    return pytorch("cross_entropy")(logits, labels.astype(np.int64))


def instance_norm(x, weight, bias):
    return pytorch("instance_norm")(x, None, None, weight, bias)


LAYER_CASES = {
    "avg_pool1d": average_pooling(1),
    "avg_pool3d": average_pooling(3),
    "batch_norm": (pytorch("batch_norm"), batch_norm_arguments),
    "conv1d": convolution(1),
    "conv3d": convolution(3),
    "conv_transpose1d": transposed_convolution(1),
    "conv_transpose2d": transposed_convolution(2),
    "conv_transpose3d": transposed_convolution(3),
    "cross_entropy": (cross_entropy, lambda x: (volume(x, 1), np.argsort(volume(x, 1), 1)[:, 0].astype(np.int32))),
    "detach": (lambda x: x, lambda x: (x,)),
    "grid_sample": (pytorch("grid_sample"), grid_sample_arguments),
    "group_norm": (pytorch("group_norm"), lambda x: (volume(x, 2, channels=6), 3, filled(x, 6), filled(-x, 6))),
    "gru": recurrent("GRU", 3),
    "instance_norm": (instance_norm, lambda x: (volume(x, 1), filled(x, 4), filled(-x, 4))),
    "interpolate": (pytorch("interpolate"), interpolate_arguments),
    "local_response_norm": (pytorch("local_response_norm"), lambda x: (volume(x, 2), 2 + x.size % 2, 0.5)),
    "lstm": recurrent("LSTM", 4),
    "max_pool1d": max_pooling(1),
    "max_pool3d": max_pooling(3),
    "max_pool_indices": (pytorch("max_pool2d", 1, return_indices=True), lambda x: (volume(x, 2), (3, 2), 2, 1)),
    "mse_loss": (pytorch("mse_loss"), lambda x: (x, np.asarray(np.flip(x) / 2))),
    "normalize": (pytorch("normalize"), lambda x: (volume(x, 1), 1 + x.size % 3)),
    "pixel_shuffle": (pytorch("pixel_shuffle"), lambda x: (volume(x, 2, channels=8), 2)),
    "pixel_unshuffle": (pytorch("pixel_unshuffle"), lambda x: (filled(x, 3, 4, 6), 2)),
    "rnn": recurrent("RNN", 1),
}
