"""The parts of train.py. Only `model`, `pretrained`, `batches`, `loss` and `fit` need PyTorch."""
