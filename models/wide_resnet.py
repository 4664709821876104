"""The Wide ResNet of Zagoruyko and Komodakis (2016), with pre-activation blocks."""

from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    """A pre-activation residual block, with a 1 x 1 conv as its shortcut if the shape changes."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        reshapes = inputs != outputs or stride > 1
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(self.bn1(x))
        branch = self.conv2(F.relu(self.bn2(self.conv1(active))))
        return branch + (self.shortcut(active) if self.shortcut else x)


class WideResNet(nn.Module):
    """A three-stage Wide ResNet. `depth` is 6n + 4, and `widen` multiplies each stage's width."""

    def __init__(self, depth: int, widen: int, channels: int = 3, classes: int = 10) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            rest = (Block(outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1))
            return nn.Sequential(Block(inputs, outputs, stride), *rest)

        self.stem = nn.Conv2d(channels, 16, 3, padding=1, bias=False)
        self.stage1 = stage(16, 16 * widen, 1)
        self.stage2 = stage(16 * widen, 32 * widen, 2)
        self.stage3 = stage(32 * widen, 64 * widen, 2)
        self.finish = nn.Sequential(nn.BatchNorm2d(64 * widen), nn.ReLU())
        self.head = nn.Linear(64 * widen, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.finish(self.stage3(self.stage2(self.stage1(self.stem(x)))))
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))
