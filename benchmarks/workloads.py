"""The workloads' names and sizes, which every engine's worker shares."""

# Each has a batch size, its model's sizes, and how many steps one timed round takes.
TRAINING = {
    "mlp": (128, {"inputs": 784, "width": 512}, 200),
    "cnn": (64, {"side": 28, "filters": 32, "width": 128}, 50),
    "transformer": (16, {"length": 128, "head": 64, "hidden": 1024}, 6),
    "lstm": (32, {"length": 50, "inputs": 128, "width": 256}, 25),
}
PREDICTION = {
    "ResNet50": (1, {"side": 224}, 10),
    "MobileNetV2": (1, {"side": 224}, 30),
    "gelu_softmax": (4096, {"width": 1024}, 30),
}
STANDARD = TRAINING | PREDICTION
# Any other name is a model of keras.applications.
APPLICATION = (1, {"side": 224}, 8)


def sizes(name, scale):
    batch, size, _ = STANDARD.get(name, APPLICATION)
    return round(batch * scale), {key: round(value * scale) for key, value in size.items()}


def steps(name):
    return STANDARD.get(name, APPLICATION)[2]
