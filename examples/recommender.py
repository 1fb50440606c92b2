"""Trains a two-tower recommender on simulated ratings, and serves its top picks by user name."""

import sys
import tempfile
import time

import numpy as np
import tensorflow as tf

USERS, FILMS, TASTES, WIDTH = 500, 300, 8, 32
EPOCHS = int(sys.argv[1]) if sys.argv[1:] else 3
tf.keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
liking = random.normal(size=(USERS, TASTES)) @ random.normal(size=(TASTES, FILMS))
favourites = np.argsort(-liking)[:, :20]
users = np.array([f"user {n}" for n in range(USERS)])
films = np.array([f"film {n} genre{n % 7}" for n in range(FILMS)])
pairs = {"user": np.repeat(users, 20), "film": films[favourites.ravel()]}
everything = tf.data.Dataset.from_tensor_slices(pairs).shuffle(
    10_000, reshuffle_each_iteration=False
)
test, train = everything.take(1000).batch(500), everything.skip(1000).batch(256).cache()


class FilmTower(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.lookup = tf.keras.layers.StringLookup(vocabulary=films)
        self.by_name = tf.keras.layers.Embedding(FILMS + 1, WIDTH)
        self.words = tf.keras.layers.TextVectorization(max_tokens=400)
        self.words.adapt(films)
        self.by_words = tf.keras.layers.Embedding(400, WIDTH, mask_zero=True)
        self.mean = tf.keras.layers.GlobalAveragePooling1D()

    def call(self, names):
        return self.by_name(self.lookup(names)) + self.mean(self.by_words(self.words(names)))


class Recommender(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.user_lookup = tf.keras.layers.StringLookup(vocabulary=users)
        self.user_vectors = tf.keras.layers.Embedding(USERS + 1, WIDTH)
        self.film_tower = FilmTower()
        self.mean_loss = tf.keras.metrics.Mean("loss")
        self.recall = tf.keras.metrics.SparseTopKCategoricalAccuracy(k=20, name="recall")

    def call(self, names):
        user = self.user_vectors(self.user_lookup(names))
        return tf.matmul(user, self.film_tower(tf.constant(films)), transpose_b=True)

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            user = self.user_vectors(self.user_lookup(batch["user"]))
            scores = tf.einsum("ud,fd->uf", user, self.film_tower(batch["film"]))
            size = tf.shape(scores)[0]
            # The batch's other films are the negatives, unless they are the same film.
            is_same = tf.cast(tf.equal(batch["film"][:, None], batch["film"]), tf.float32)
            scores -= 1e4 * (is_same - tf.eye(size))
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.eye(size), scores))
        gradients = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        self.mean_loss.update_state(loss)
        return {"loss": self.mean_loss.result()}

    def test_step(self, batch):
        self.recall.update_state(self.film_tower.lookup(batch["film"]) - 1, self(batch["user"]))
        return {"recall": self.recall.result()}


model = Recommender()
model(tf.constant(users[:1]))
model.compile(optimizer=tf.keras.optimizers.Adagrad(5.0))
start = time.perf_counter()
history = model.fit(train, epochs=EPOCHS, verbose=0, shuffle=False).history
print(f"loss {history['loss'][-1]:.2f} after {time.perf_counter() - start:.1f} s")
print(f"recall at 20 of {FILMS}: {model.evaluate(test, verbose=0, return_dict=True)['recall']:.2f}")


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
def recommend(names):
    scores, places = tf.math.top_k(model(names), k=3)
    return {"films": tf.gather(films, places), "scores": scores}


with tempfile.TemporaryDirectory() as folder:
    archive = tf.keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("recommend", recommend)
    archive.write_out(folder, verbose=False)
    served = tf.saved_model.load(folder)
    print(served.recommend(["user 7"])["films"].numpy())
