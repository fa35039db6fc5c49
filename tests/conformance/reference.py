"""What each layer computes, written for clarity in float64 PyTorch.

Every function takes the layer's state as a dict `s`, with the names and shapes
of gann's layers. Images are channels first; blades are stacked on the batch axis.
"""

import math

import torch
import torch.nn.functional as F
from torch import distributions as D


# Geometric algebra


def blade_product(signature, a, b):
    """Return (sign, blade) for two blades written as ascending digits, e.g. '13'."""
    p, q, _ = signature
    vectors, sign = [int(c) for c in a], 1
    for v in map(int, b):
        sign *= (-1) ** sum(u > v for u in vectors)
        if v in vectors:
            vectors.remove(v)
            sign *= 1 if v <= p else -1 if v <= p + q else 0
        else:
            vectors = sorted(vectors + [v])
    return sign, "".join(map(str, vectors))


def geometric(algebra, op, x, weight, bias=None):
    """y = x W + b, where `op` is the real bilinear operation on one pair of blades."""
    signature, blades = algebra
    y = [0] * len(blades)
    for xi, a in zip(x.chunk(len(blades)), blades):
        for wj, b in zip(weight, blades):
            sign, blade = blade_product(signature, a, b)
            if sign:
                k = blades.index(blade)
                y[k] = y[k] + sign * op(xi, wj)
    if bias is not None:
        y = [yk + bk.view(-1, *[1] * (yk.dim() - 2)) for yk, bk in zip(y, bias)]
    return torch.cat(y)


def same_padding(size, kernel, stride, dilation):
    """Keras's 'same': the odd cell goes after."""
    total = max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def dense(algebra, s, x):
    return geometric(algebra, F.linear, x, s["weight"], s.get("bias"))


def conv2d(algebra, s, x, strides=(1, 1), padding="valid", dilation=(1, 1), groups=1):
    if padding == "same":
        kernel = s["weight"].shape[-2:]
        rows, cols = map(same_padding, x.shape[-2:], kernel, strides, dilation)
        x = F.pad(x, cols + rows)

    def op(xi, wj):
        return F.conv2d(xi, wj, stride=strides, dilation=dilation, groups=groups)

    return geometric(algebra, op, x, s["weight"], s.get("bias"))


def conv2d_transpose(algebra, s, x, strides=(1, 1), padding="valid"):
    """For kernels at least as large as the stride."""

    def op(xi, wj):
        return F.conv_transpose2d(xi, wj, stride=strides)

    y = geometric(algebra, op, x, s["weight"], s.get("bias"))
    if padding == "same":
        for axis, stride in zip((2, 3), strides):
            size = x.shape[axis] * stride
            y = y.narrow(axis, (y.shape[axis] - size) // 2, size)
    return y


def by_channel(x, n):
    """(n*B, C, ...) -> (C, n, samples), and the function that undoes it."""
    z = x.unflatten(0, (n, -1)).movedim(2, 0)
    return z.flatten(2), lambda y: y.view(z.shape).movedim(0, 2).flatten(0, 1)


def batch_norm(s, x, training, momentum=0.9, epsilon=1e-3):
    """Each blade of each channel alone. Returns the output and the new running statistics."""
    z, undo = by_channel(x, len(s["beta"]))
    mean, var, after = s["running_mean"].T, s["running_var"].T, {}
    if training:
        mean, var = z.mean(2), z.var(2, unbiased=False)
        after = {
            "running_mean": torch.lerp(mean.T, s["running_mean"], momentum),
            "running_var": torch.lerp(z.var(2, unbiased=True).T, s["running_var"], momentum),
        }
    y = (z - mean[..., None]) / (var[..., None] + epsilon).sqrt()
    return undo(y * s["gamma"].T[..., None] + s["beta"].T[..., None]), after


def symmetric(triangle, n):
    """(n(n+1)/2, C), the upper triangle row by row -> (C, n, n)."""
    i, j = torch.triu_indices(n, n)
    index = torch.zeros(n, n, dtype=torch.long)
    index[i, j] = index[j, i] = torch.arange(len(i))
    return triangle.T[:, index]


def whitening_norm(s, x, training, momentum=0.9, epsilon=1e-4):
    """Two blades whiten by the inverse square root, more by the inverse Cholesky factor."""
    n = len(s["beta"])
    z, undo = by_channel(x, n)
    mean, cov, after = s["running_mean"].T, symmetric(s["running_cov"], n), {}
    if training:
        mean = z.mean(2)
        centred = z - mean[..., None]
        cov = centred @ centred.mT / z.shape[2]
        i, j = torch.triu_indices(n, n)
        after = {
            "running_mean": torch.lerp(mean.T, s["running_mean"], momentum),
            "running_cov": torch.lerp(cov[:, i, j].T, s["running_cov"], momentum),
        }
    eye = torch.eye(n, dtype=x.dtype)
    cov = cov + epsilon * eye
    if n == 2:
        root_det = cov.det().sqrt()[:, None, None]
        trace = cov.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        factor = (cov + root_det * eye) / (trace + 2 * root_det).sqrt()
    else:
        factor = torch.linalg.cholesky(cov)
    white = torch.linalg.solve(factor, z - mean[..., None])
    return undo(symmetric(s["gamma"], n) @ white + s["beta"].T[..., None]), after


def to_real(n, x, strategy):
    blades = x.unflatten(0, (n, -1))
    return {
        "basic": lambda: blades[0],
        "concat": lambda: torch.cat(list(blades), 1),
        "max_pool": lambda: blades.amax(0),
        "avg_pool": lambda: blades.mean(0),
    }[strategy]()


# Sum-product networks: log-probabilities, (batch, scopes, channels)

LEAVES = {
    "Normal": lambda s: D.Normal(s["mean"], s["log_std"].exp()),
    "Cauchy": lambda s: D.Cauchy(s["location"], s["log_scale"].exp()),
    "Bernoulli": lambda s: D.Bernoulli(logits=s["logits"]),
    "Binomial": lambda s, trials: D.Binomial(trials, logits=s["logits"]),
    "Categorical": lambda s: D.Categorical(logits=s["logits"]),
    "Poisson": lambda s: D.Poisson(s["log_rate"].exp()),
    "Gamma": lambda s: D.Gamma(s["log_concentration"].exp(), s["log_rate"].exp()),
    "Chi2": lambda s: D.Chi2(s["log_df"].exp()),
    "Beta": lambda s: D.Beta(s["log_alpha"].exp(), s["log_beta"].exp()),
}


def leaf(kind, s, x, **options):
    """NaN is a missing value: log-probability 0, and no gradient."""
    missing = x.isnan()
    filled = torch.where(missing, 0.5 if kind == "Beta" else 1.0, x)
    log_prob = LEAVES[kind](s, **options).log_prob(filled[..., None])
    return torch.where(missing[..., None], 0.0, log_prob)


def scope_groups(x, size):
    """Group neighbouring scopes; log 1 fills the last group."""
    return F.pad(x, (0, 0, 0, -x.shape[1] % size)).unflatten(1, (-1, size))


def product(x, cardinality):
    return scope_groups(x, cardinality).sum(2).squeeze(1)


def cross_product(x):
    left, right = scope_groups(x, 2).unbind(2)
    return (left[..., :, None] + right[..., None, :]).flatten(2).squeeze(1)


def weighted_sum(s, x):
    x = x if x.dim() == 3 else x[:, None]
    return (x[..., None] + s["logits"].log_softmax(1)).logsumexp(2).squeeze(1)


# Binary trees: vertices (batch, channels, length), edges (batch, 1, length, 3)


def real_nodes(edges):
    return (edges[..., 0] != 0).double()


def tree_conv(s, vertices, edges):
    padded = F.pad(vertices, (1, 0))
    hoods = torch.stack([tree[:, ids[0]] for tree, ids in zip(padded, edges)])
    y = torch.einsum("bilk,oik->bol", hoods, s["weight"]) + s["bias"][:, None]
    return y * real_nodes(edges)


def tree_norm(s, vertices, edges, axes, eps=1e-5):
    """axes (2,) is the instance norm and (1, 2) the layer norm."""
    mask = real_nodes(edges).expand_as(vertices)
    count = mask.sum(axes, keepdim=True)
    centred = (vertices - (vertices * mask).sum(axes, keepdim=True) / count) * mask
    var = centred.square().sum(axes, keepdim=True) / count
    std = torch.where(var > 0, var.clamp_min(1e-300).sqrt(), 0.0)
    return (centred / (std + eps) * s["gamma"][:, None] + s["beta"][:, None]) * mask


def tree_pool(vertices, edges, kind):
    mask = real_nodes(edges)
    if kind == "max":
        return vertices.masked_fill(mask == 0, -math.inf).amax(2)
    return (vertices * mask).sum(2) / mask.sum(2)
