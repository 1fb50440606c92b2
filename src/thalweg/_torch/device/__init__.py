"""The lazy device, `torch.device("thalweg")`."""
