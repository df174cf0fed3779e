"""A learner of your own: an ordinary convolutional network, with batch norm and dropout."""

import torch
from torch import nn

import trainledger as tl


class ConvNet(tl.ModuleLearner):
    version = 1  # Raise it whenever the arithmetic changes, so that audits of older runs say so.

    class Options(tl.ModuleLearner.Options, frozen=True):
        """The keys of [methods."convnet:ConvNet"] in a study file."""

        channels: int = 8
        dropout: float = 0.2
        momentum: float = 0.9

    def build(self) -> nn.Module:
        options = self.setup.options
        colours, height, width = self.setup.shape
        return nn.Sequential(
            nn.Conv2d(colours, options.channels, kernel_size=3, padding=1),
            nn.BatchNorm2d(options.channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(options.dropout),
            nn.Linear(options.channels * (height // 2) * (width // 2), self.setup.outputs),
        )

    def make_optimizer(self, module: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.SGD(module.parameters(), self.setup.training.lr, self.setup.options.momentum)
