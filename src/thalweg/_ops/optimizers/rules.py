"""Each optimizer's formula. The parameters are the inputs of its op, in order."""

from __future__ import annotations

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.optimizers.updating import Values, optimizer


def _averaged(average: Tensor, sample: Tensor, decay: Tensor) -> Tensor:
    return average + (sample - average) * (1 - decay)


def _shrunk(x: Tensor, amount: Tensor) -> Tensor:
    """Moves towards zero, but not past it."""
    return raw.Sign(x) * raw.Maximum(abs(x) - raw.Maximum(amount, 0), 0)


@optimizer("GradientDescent", slots=0, sparse=False)
def gradient_descent(var: Tensor, alpha: Tensor, grad: Tensor) -> Values:
    return [var - alpha * grad]


@optimizer("ProximalGradientDescent", slots=0)
def proximal_descent(var: Tensor, alpha: Tensor, l1: Tensor, l2: Tensor, grad: Tensor) -> Values:
    return [_shrunk(var - alpha * grad, alpha * l1) / (1 + alpha * l2)]


@optimizer("Momentum", slots=1)
def with_momentum(
    var: Tensor,
    accum: Tensor,
    lr: Tensor,
    grad: Tensor,
    momentum: Tensor,
    *,
    use_nesterov: bool = False,
) -> Values:
    accum = accum * momentum + grad
    return [var - lr * (grad + accum * momentum if use_nesterov else accum), accum]


@optimizer("KerasMomentum", slots=1)
def with_velocity(
    var: Tensor,
    accum: Tensor,
    lr: Tensor,
    grad: Tensor,
    momentum: Tensor,
    *,
    use_nesterov: bool = False,
) -> Values:
    accum = accum * momentum - grad * lr
    return [var + (accum * momentum - grad * lr if use_nesterov else accum), accum]


def _unbiased_rate(lr: Tensor, beta1_power: Tensor, beta2_power: Tensor) -> Tensor:
    return lr * raw.Sqrt(1 - beta2_power) / (1 - beta1_power)


@optimizer("Adam", slots=2, sparse=False)
def adam(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    beta1_power: Tensor,
    beta2_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
    *,
    use_nesterov: bool = False,
) -> Values:
    m, v = _averaged(m, grad, beta1), _averaged(v, grad * grad, beta2)
    direction = _averaged(m, grad, beta1) if use_nesterov else m
    rate = _unbiased_rate(lr, beta1_power, beta2_power)
    return [var - direction * rate / (raw.Sqrt(v) + epsilon), m, v]


@optimizer("AdamWithAmsgrad", slots=3, sparse=False)
def amsgrad(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    vhat: Tensor,
    beta1_power: Tensor,
    beta2_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> Values:
    m, v = _averaged(m, grad, beta1), _averaged(v, grad * grad, beta2)
    vhat = raw.Maximum(vhat, v)
    rate = _unbiased_rate(lr, beta1_power, beta2_power)
    return [var - m * rate / (raw.Sqrt(vhat) + epsilon), m, v, vhat]


@optimizer("AdaMax", slots=2, sparse=False)
def adamax(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    beta1_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> Values:
    m, v = _averaged(m, grad, beta1), raw.Maximum(beta2 * v, abs(grad))
    return [var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v]


@optimizer("Adadelta", slots=2)
def adadelta(
    var: Tensor,
    accum: Tensor,
    accum_update: Tensor,
    lr: Tensor,
    rho: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> Values:
    accum = _averaged(accum, grad * grad, rho)
    update = raw.Sqrt(accum_update + epsilon) * raw.Rsqrt(accum + epsilon) * grad
    return [var - update * lr, accum, _averaged(accum_update, update * update, rho)]


@optimizer("Adagrad", slots=1)
def adagrad(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, *, update_slots: bool = True
) -> Values:
    return adagrad_with_floor(var, accum, lr, raw.ZerosLike(lr), grad, update_slots=update_slots)


@optimizer("AdagradV2", slots=1)
def adagrad_with_floor(
    var: Tensor,
    accum: Tensor,
    lr: Tensor,
    epsilon: Tensor,
    grad: Tensor,
    *,
    update_slots: bool = True,
) -> Values:
    accum = accum + grad * grad if update_slots else accum
    return [var - grad * lr / (raw.Sqrt(accum) + epsilon), accum]


@optimizer("ProximalAdagrad", slots=1)
def proximal_adagrad(
    var: Tensor, accum: Tensor, lr: Tensor, l1: Tensor, l2: Tensor, grad: Tensor
) -> Values:
    accum = accum + grad * grad
    return [*proximal_descent(var, lr * raw.Rsqrt(accum), l1, l2, grad), accum]


@optimizer("AdagradDA", slots=2)
def dual_averaging(
    var: Tensor,
    total: Tensor,
    squares: Tensor,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    global_step: Tensor,
) -> Values:
    total, squares, steps = total + grad, squares + grad * grad, cast(global_step, var.dtype)
    var = -lr * _shrunk(total, l1 * steps) / (l2 * steps * lr + raw.Sqrt(squares))
    return [var, total, squares]


@optimizer("RMSProp", slots=2)
def rmsprop(
    var: Tensor,
    ms: Tensor,
    mom: Tensor,
    lr: Tensor,
    rho: Tensor,
    momentum: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> Values:
    ms = _averaged(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / raw.Sqrt(ms + epsilon)
    return [var - mom, ms, mom]


@optimizer("CenteredRMSProp", slots=3)
def centered_rmsprop(
    var: Tensor,
    mg: Tensor,
    ms: Tensor,
    mom: Tensor,
    lr: Tensor,
    rho: Tensor,
    momentum: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> Values:
    mg, ms = _averaged(mg, grad, rho), _averaged(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / raw.Sqrt(ms - mg * mg + epsilon)
    return [var - mom, mg, ms, mom]


@optimizer("Ftrl", slots=2)
def ftrl(
    var: Tensor,
    accum: Tensor,
    linear: Tensor,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    lr_power: Tensor,
    *,
    multiply_linear_by_lr: bool = False,
) -> Values:
    settings = lr, l1, l2, raw.ZerosLike(l2), lr_power
    return ftrl_with_shrinkage(
        var, accum, linear, grad, *settings, multiply_linear_by_lr=multiply_linear_by_lr
    )


@optimizer("FtrlV2", slots=2)
def ftrl_with_shrinkage(
    var: Tensor,
    accum: Tensor,
    linear: Tensor,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    l2_shrinkage: Tensor,
    lr_power: Tensor,
    *,
    multiply_linear_by_lr: bool = False,
) -> Values:
    new_accum, pull = accum + grad * grad, grad + 2 * l2_shrinkage * var
    before, after = accum**-lr_power, new_accum**-lr_power
    if multiply_linear_by_lr:
        pull, l1, l2 = pull * lr, l1 * lr, l2 * lr
    else:
        before, after = before / lr, after / lr
    linear = linear + pull - (after - before) * var
    var = raw.SelectV2(abs(linear) > l1, -_shrunk(linear, l1) / (after + 2 * l2), 0)
    return [var, new_accum, linear]


@optimizer("AddSign", slots=1, sparse=False)
def add_sign(
    var: Tensor,
    m: Tensor,
    lr: Tensor,
    alpha: Tensor,
    sign_decay: Tensor,
    beta: Tensor,
    grad: Tensor,
) -> Values:
    m = _averaged(m, grad, beta)
    return [var - lr * (alpha + sign_decay * raw.Sign(grad) * raw.Sign(m)) * grad, m]


@optimizer("PowerSign", slots=1, sparse=False)
def power_sign(
    var: Tensor,
    m: Tensor,
    lr: Tensor,
    logbase: Tensor,
    sign_decay: Tensor,
    beta: Tensor,
    grad: Tensor,
) -> Values:
    m = _averaged(m, grad, beta)
    return [var - lr * raw.Exp(logbase * sign_decay * raw.Sign(grad) * raw.Sign(m)) * grad, m]
