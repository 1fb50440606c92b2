"""Diagonals, norms, linear systems and decompositions."""

import numpy as np
import tensorflow as tf
from op_cases import a, f, i, without_gradient, z

SMOOTH, KINKS = {}, {}
la = tf.linalg
SQUARE = f(2, 3, 3) + 3 * np.eye(3, dtype="float32")
COMPLEX = z(3, 3) + 3 * np.eye(3, dtype="complex64")
BANDS = f(2, 3, 4) + a([[0], [4], [0]])


def gram(x):
    return tf.matmul(x, x, adjoint_b=True)


def singular_parts(x):
    """The vectors appear in forms that do not depend on their signs."""
    s, u, v = la.svd(x)
    return [s, abs(u) ** 2, abs(v) ** 2, tf.matmul(u, v, adjoint_b=True)]


def eigen_parts(decompose):
    return lambda x: [abs(part) ** 2 for part in decompose(x)]


def sorted_eig(x):
    values, vectors = la.eig(x)
    order = tf.argsort(abs(values))
    return tf.gather(values, order), tf.gather(vectors, order, axis=1)


for align in ["RIGHT_LEFT", "LEFT_RIGHT", "RIGHT_RIGHT"]:
    KINKS[f"bands_{align}"] = (
        lambda x, d, align=align: [
            la.diag_part(x, k=(-2, 1), padding_value=9, align=align),
            la.diag(d, k=(-1, 2), num_rows=3, num_cols=4, padding_value=7, align=align),
            la.set_diag(x, d, k=(-1, 2), align=align),
        ],
        f(2, 3, 4),
        f(2, 4, 3),
    )
SMOOTH["diagonals"] = (
    lambda x, d: [
        la.diag(d),
        la.diag(d, k=-1),
        la.diag_part(x, k=1),
        la.set_diag(x, d),
        la.trace(x),
    ],
    f(2, 3, 4),
    f(2, 3),
)
KINKS["diagonals_empty"] = (lambda x, d: [la.diag_part(x), la.diag(d)]), i(f(2, 0, 3)), i(f(2, 0))
SMOOTH["tensor_diag"] = (lambda x: la.tensor_diag_part(la.tensor_diag(x) ** 2)), f(2, 3)
SMOOTH["vectors"] = (
    lambda x, y: [la.cross(x, y), la.matvec(x, y[0]), la.matrix_transpose(x)],
    f(2, 3),
    f(2, 3, seed=1),
)
SMOOTH["vector_norms"] = (
    lambda x: [tf.norm(x), tf.norm(x, 1, 0), tf.norm(x, np.inf, -1, True), *la.normalize(x, 3, 1)],
    f(2, 3),
)
SMOOTH["matrix_norms"] = (
    lambda x: [tf.norm(x, order, (2, 0)) for order in ("fro", 1, 2, np.inf)],
    f(3, 2, 4),
)
KINKS["complex_norm"] = (lambda x: [tf.norm(x), tf.norm(x, 1, 0), la.adjoint(x)]), z(2, 3)
for table, kind, matrix, rhs in [
    (SMOOTH, "real", SQUARE, f(2, 3, 2)),
    (KINKS, "complex", COMPLEX, z(3, 2)),
]:
    table[f"solve_{kind}"] = (
        lambda x, y: [la.solve(x, y), la.solve(x, y, True), la.inv(x), la.inv(x, True)],
        matrix,
        rhs,
    )
    table[f"triangular_solve_{kind}"] = (
        lambda x, y: [
            la.triangular_solve(x, y, lower, adjoint)
            for lower in (False, True)
            for adjoint in (False, True)
        ],
        matrix,
        rhs[:1] if kind == "real" else rhs,
    )
    table[f"cholesky_{kind}"] = (
        lambda x, y: [la.cholesky_solve(la.cholesky(gram(x)), y), la.logdet(gram(x))],
        matrix,
        rhs,
    )
    table[f"eigh_{kind}"] = (
        eigen_parts(la.eigh),
        matrix if kind == "real" else (matrix + matrix.conj().T) / 4,
    )
    table[f"expm_{kind}"] = (lambda x: la.expm(x - 3 * tf.eye(3, dtype=x.dtype))), matrix
KINKS["cholesky_convention"] = la.cholesky, a([[4, 1], [1, 3]])
SMOOTH["determinants"] = (lambda x: [la.det(x), *la.slogdet(-x)]), SQUARE
SMOOTH["eigvalsh"] = la.eigvalsh, SQUARE
SMOOTH["sqrtm"] = la.sqrtm, SQUARE
SMOOTH["eig"] = eigen_parts(sorted_eig), a([[1, 0.5, 0], [0.3, -3, 1], [0.2, 0.4, 5]])
KINKS["logm"] = without_gradient(la.logm), COMPLEX
for kind, shape in {"tall": (4, 2), "wide": (2, 2, 3)}.items():
    SMOOTH[f"qr_{kind}"] = (lambda x: list(la.qr(x))), f(*shape)
    SMOOTH[f"svd_{kind}"] = singular_parts, f(*shape)
    SMOOTH[f"lstsq_{kind}"] = (lambda x, y: la.lstsq(x, y, 0.5)), f(*shape), f(*shape[:-1], 1)
KINKS["svd_complex"] = singular_parts, z(3, 2)
KINKS["qr_complex"] = (lambda x: [abs(part) for part in la.qr(x)]), z(3, 2)
SMOOTH["pinv"] = la.pinv, f(4, 2)
KINKS["deficient"] = (
    without_gradient(lambda x: [la.matrix_rank(x), la.pinv(x), la.lstsq(x, x[:, :1], fast=False)]),
    a([[1, 2], [2, 4], [3, 6]]),
)
KINKS["lu"] = (
    without_gradient(
        lambda x, y: [
            *la.lu(x),
            la.lu_solve(*la.lu(x), y),
            la.lu_reconstruct(*la.lu(x)),
            la.lu_matrix_inverse(*la.lu(x)),
        ]
    ),
    np.roll(SQUARE, 1, 1),
    f(3, 2),
)
SMOOTH["tridiagonal"] = (
    lambda x, y: [la.tridiagonal_solve(x, y), la.tridiagonal_matmul(x, y)],
    BANDS,
    f(2, 4, 2),
)
KINKS["tridiagonal_pivots"] = (
    lambda x, y: la.tridiagonal_solve(x, y, "matrix"),
    a([[0, 2, 9], [3, 0.1, 1], [9, 4, 2]]),
    f(3),
)
SMOOTH["banded_solve"] = (
    lambda x, y: [
        la.banded_triangular_solve(x, y, lower, adjoint)
        for lower in (False, True)
        for adjoint in (False, True)
    ],
    f(2, 4, low=1),
    f(4, 2),
)
KINKS["eigh_tridiagonal"] = (
    without_gradient(lambda x, y: la.eigh_tridiagonal(x, y, select="i", select_range=(1, 2))),
    f(4),
    f(3),
)
