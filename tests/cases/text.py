"""Strings, tables, crosses and decoders."""

import zlib

import numpy as np
import tensorflow as tf
from op_cases import a, i, inf, nan

S = tf.strings


def s(values):
    return np.array(values, object)


# One string for each range of lengths that the hashes treat differently.
KEYS = s([("thalweg-é" * 30)[:size] for size in (0, 1, 3, 5, 8, 15, 16, 29, 30, 57, 58, 116, 200)])
LINES = s(["Héllo,  wörld!", "", " a b\tc ", "芸 😀"])
GRID = s([["a b", "c"], ["", "d e f"]])
BROKEN = s([b"a\xff\xe2\x82b\x01", b"\xed\xa0\x80\xc3\xa9"])
PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


def parts(*values):
    return tf.nest.flatten(values, expand_composites=True)


def nested(*values):
    """TensorFlow flattens a uniform axis to other tensors than its row splits."""
    return [[x.flat_values, *x.nested_row_splits] for x in values]


def _vocabulary(keys, **options):
    ids = tf.range(len(keys), dtype=tf.int64)
    return tf.lookup.KeyValueTensorInitializer(keys, ids, **options)


def _crosses(words, numbers):
    ragged = S.split(words)
    inputs = [numbers, ragged.to_sparse()]
    return parts(
        tf.sparse.cross(inputs, separator="+"),
        tf.sparse.cross_hashed(inputs),
        tf.sparse.cross_hashed(inputs, 100, 7),
    ) + nested(tf.ragged.cross([*inputs, ragged]), tf.ragged.cross_hashed([numbers, ragged], 1000))


SMOOTH = {}

KINKS = {
    "measure": (lambda x: [S.length(x), S.length(x, "UTF8_CHAR"), S.strip(x)], LINES),
    "case": (lambda x: [S.lower(x), S.upper(x), S.upper(x, "utf-8"), S.lower(x, "utf-8")], LINES),
    "substr": (
        lambda x, at: [S.substr(x, at, at * at), S.substr(x, -2, 9, "UTF8_CHAR")],
        s(["héllo", "wörld"]),
        i([1, -3]),
    ),
    "regex": (
        lambda x: [
            S.regex_full_match(x, r"\p{Han}.."),
            S.regex_replace(x, PUNCTUATION, r"<\0>"),
            S.regex_replace(x, r"(\w)(\s+)", r"\2\1", replace_global=False),
            S.regex_replace(x, tf.constant("l*"), tf.constant("-")),
        ],
        LINES,
    ),
    "as_string": (
        lambda x, n: [
            tf.as_string(x),
            tf.as_string(x, 2, width=9, fill="0"),
            tf.as_string(x, scientific=True),
            tf.as_string(x, shortest=True),
            tf.as_string(n, width=4, fill="-"),
            tf.as_string(n > 0),
        ],
        a([1.5, -0.0, nan, -inf, 1e20, 1e-7]),
        i([1, -20]),
    ),
    "to_number": (
        lambda x, n: [S.to_number(x), S.to_number(n, tf.int64)],
        s([" 1.5 ", "1e50", "-inf", "0x1p3", ".5"]),
        s(["+7", " -007 ", "9223372036854775807"]),
    ),
    "join": (
        lambda x: [
            S.join([x, "x", x], "-"),
            S.reduce_join(x),
            S.reduce_join(x, [0, 1], True, "."),
            S.unsorted_segment_join(x[::-1, ::-1][:, :1], [2, 2], 3, ":"),
        ],
        GRID,
    ),
    "hashes": (
        lambda x: [
            S.to_hash_bucket(x, 2**62),
            S.to_hash_bucket_fast(x, 2**62),
            S.to_hash_bucket_strong(x, 2**62, [1, 2**62]),
        ],
        KEYS,
    ),
    "fingerprint": (lambda x, y: [tf.fingerprint(x), tf.fingerprint(y)], GRID, i([[1, 2], [3, 4]])),
    "split": (lambda x: nested(S.split(x), S.split(x, " ", 2), S.bytes_split(x)), LINES),
    "split_grid": (lambda x: [nested(S.split(x)), S.split(x[1, 1])], GRID),
    "unicode_split": (lambda x: nested(*S.unicode_split_with_offsets(x, "UTF-8")), LINES),
    "unicode_faults": (
        lambda x: [
            nested(*S.unicode_decode_with_offsets(x, "UTF-8")),
            nested(S.unicode_decode(x, "UTF-8", "ignore", replace_control_characters=True)),
            S.unicode_transcode(x, "ISO-8859-1", "UTF-16-BE"),
        ],
        BROKEN,
    ),
    "unicode_encode": (
        lambda x: [S.unicode_encode(x, "UTF-8"), S.unicode_script(x)],
        i([[104, 0x416, 0x82B8], [0xD800, 0x110000, 0x1F600]]),
    ),
    "ngrams": (
        lambda x: [
            nested(S.ngrams(S.split(x), [1, 3], "_", ("<", ">"))),
            nested(S.ngrams(S.split(x), 3, preserve_short_sequences=True)),
            S.ngrams(x, 2),
        ],
        LINES,
    ),
    "ragged_join": (
        lambda x: [
            S.reduce_join(S.split(x), -1, separator="-"),
            S.reduce_join(S.split(x), 0),
            nested(S.reduce_join(S.bytes_split(S.split(x)), 1)),
        ],
        s(["ab c", "", "d ef g"]),
    ),
    "format": (
        lambda x, words: [
            S.format("{} and {}", (x, words)),
            S.format("{}", tf.cast(x, tf.float32) / 3, summarize=1),
            S.format("{}", [S.split(words)], summarize=1),
        ],
        np.arange(56).reshape(7, 8),
        s(["it's \\", "", 'a "b"\nc']),
    ),
    "decode_csv": (
        lambda x: tf.io.decode_csv(x, [0, [1.0], "d"], na_value="NA", select_cols=[0, 1, 3]),
        s(['1,2.5,x,"a,""b""\n"', ",NA,,", " 3 , 4 ,, é "]),
    ),
    "decode_raw": (
        lambda x: [
            tf.io.decode_raw(x, tf.int16),
            tf.io.decode_raw(x, tf.int32, little_endian=False, fixed_length=8),
        ],
        s(["abcd", "efgh"]),
    ),
    "base64": (lambda x: [y := tf.io.encode_base64(x), tf.io.decode_base64(y)], BROKEN),
    "decompress": (lambda x: tf.io.decode_compressed(x, "ZLIB"), s([zlib.compress(b"silt")])),
    "static_table": (
        lambda x: tf.lookup.StaticHashTable(_vocabulary(["c", "a b"]), -1).lookup(x),
        GRID,
    ),
    "vocabulary_table": (
        lambda x, n: [
            tf.lookup.StaticVocabularyTable(_vocabulary(["c"]), 1000)[x],
            tf.lookup.StaticVocabularyTable(_vocabulary([9], key_dtype=tf.int64), 50, tf.int32)[n],
        ],
        GRID,
        i([9, -3, 4]),
    ),
    "crosses": (_crosses, s(["a", "", "b c"]), i([[1, 2], [3, 4], [-5, 6]])),
}
