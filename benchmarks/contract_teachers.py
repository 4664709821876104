"""Teachers that differ in how they take pictures, trained in plain PyTorch."""

import random
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)
CAFFE = (0.4076, 0.458, 0.485), (1 / 255,) * 3
SIGNED, UNIT, BYTES = (
    ((mean,) * 3, (std,) * 3) for mean, std in ((0.5, 0.5), (0, 1), (0, 1 / 255))
)
ODD = (0.3, 0.3, 0.3), (0.1, 0.1, 0.1)  # No library uses it.
TRAINING_IMAGES = 2000


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5)
        self.fc1, self.fc2 = nn.Linear(512, 128), nn.Linear(128, 10)

    def forward(self, x):
        for conv in (self.conv1, self.conv2):
            x = nn.functional.max_pool2d(conv(x).relu(), 2)
        return self.fc2(self.fc1(x.view(-1, 512)).relu()).log_softmax(1)


def convnet(classes, channels=3, softmax=False):
    """Return a small network that runs at any size."""
    widths = [channels, 16, 32, 64, 96]
    layers = []
    for at, (inputs, outputs) in enumerate(pairwise(widths)):
        stride = 2 if at else 1
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)]
    return nn.Sequential(*layers, *[nn.Softmax(1)] * softmax)


def resnet18(classes, hidden=0):
    """Return torchvision's ResNet-18 with ImageNet features and a tutorial's head."""
    model = torchvision.models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    layers = [nn.Linear(512, hidden), nn.ReLU()] if hidden else []
    model.fc = nn.Sequential(*layers, nn.Dropout(0.2), nn.Linear(hidden or 512, classes))
    return model


def from_timm(name, classes):
    return timm.create_model(name, pretrained=True, num_classes=classes)


five, ten = partial(convnet, 5), partial(convnet, 10)
five_softmax, ten_softmax = partial(five, softmax=True), partial(ten, softmax=True)
ten_grey = partial(ten, channels=1)


@dataclass(frozen=True)
class Teacher:
    data: str
    build: object
    name: str  # It is what `--teacher` gets, or "onnx" for an exported file.
    size: int
    resize: int | None  # None squashes the picture.
    normalisation: tuple
    bgr: bool = False
    grey: bool = False
    gives: str = "logits"
    epochs: int = 8
    random_crops: bool = False

    def transform(self, training=False):
        if training and self.random_crops:
            framing = [transforms.RandomResizedCrop(self.size, (0.3, 1))]
        elif self.resize:
            framing = [transforms.Resize(self.resize), transforms.CenterCrop(self.size)]
        else:
            framing = [transforms.Resize((self.size, self.size))]
        mean, std = (values[: 1 if self.grey else 3] for values in self.normalisation)
        return transforms.Compose(
            [
                *[transforms.Grayscale()] * self.grey,
                *framing,
                *[transforms.RandomHorizontalFlip()] * training,
                transforms.ToTensor(),
                *[lambda x: x.flip(0)] * self.bgr,
                transforms.Normalize(mean, std),
            ]
        )

    def batches(self, rows, training=False):
        transform = self.transform(training)
        for start in range(0, len(rows), 32):
            files, labels = zip(*rows[start : start + 32], strict=True)
            images = [transform(Image.open(file).convert("RGB")) for file in files]
            yield torch.stack(images), torch.tensor(labels)

    def trained(self, root):
        torch.manual_seed(0)
        shuffle = random.Random(0)
        rows = torchvision.datasets.ImageFolder(root / self.data / "train").samples
        rows, model = shuffle.sample(rows, TRAINING_IMAGES), self.build().train()
        pretrained = self.name.startswith(("timm:", "torchvision:"))
        optimiser = torch.optim.AdamW(model.parameters())
        steps = self.epochs * (len(rows) // 32 + 1)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3 if pretrained else 5e-3, steps)
        for _ in range(self.epochs):
            shuffle.shuffle(rows)
            for images, labels in self.batches(rows, training=True):
                outputs = model(images)
                logits = (outputs + 1e-12).log() if self.gives == "softmax" else outputs
                optimiser.zero_grad()
                nn.functional.cross_entropy(logits, labels).backward()
                optimiser.step()
                rates.step()
        return model.eval()

    @torch.no_grad()
    def top1(self, model, folder):
        rows = torchvision.datasets.ImageFolder(folder).samples
        right = sum((model(x).argmax(1) == y).sum().item() for x, y in self.batches(rows))
        return 100 * right / len(rows)

    def __str__(self):
        framing = f"{self.size} of {self.resize}" if self.resize else f"{self.size}, squashed"
        return f"{framing}, {'grey' if self.grey else 'BGR' if self.bgr else 'RGB'}"


HERE = Path(__file__).resolve()
TIMM, TUTORIAL = "timm:resnet18", "torchvision:resnet18"
MOBILE = "timm:mobilenetv3_small_100"
TEACHERS = {
    "lenet": Teacher("cifar10", LeNet, f"{HERE}:LeNet", 28, None, SIGNED, grey=True),
    "cifar": Teacher("cifar10", ten, f"{HERE}:ten", 32, None, CIFAR),
    "opencv": Teacher("cifar10", ten_softmax, "onnx", 32, None, UNIT, bgr=True, gives="softmax"),
    "softmax": Teacher(
        "flowers", five_softmax, f"{HERE}:five_softmax", 48, None, UNIT, gives="softmax"
    ),
    "cropped": Teacher("flowers", five, f"{HERE}:five", 64, 73, IMAGENET, random_crops=True),
    "bytes": Teacher("flowers", five, f"{HERE}:five", 64, None, BYTES, bgr=True, epochs=6),
    "grey": Teacher("imagenette", ten_grey, f"{HERE}:ten_grey", 56, 56, UNIT, grey=True, epochs=6),
    "odd": Teacher("flowers", five, f"{HERE}:five", 40, 40, ODD),
    "signed": Teacher(
        "flowers", partial(from_timm, "resnet18", 5), TIMM, 96, None, SIGNED, epochs=3
    ),
    "caffe": Teacher(
        "flowers", partial(from_timm, "resnet18", 5), TIMM, 128, 146, CAFFE, bgr=True, epochs=2
    ),
    "hidden": Teacher(
        "grocery", partial(resnet18, 81, 256), TUTORIAL, 112, 112, IMAGENET, epochs=4
    ),
    "mobile": Teacher(
        "flowers", partial(from_timm, MOBILE[5:], 5), MOBILE, 160, None, UNIT, epochs=3
    ),
    "tutorial": Teacher(
        "flowers", partial(resnet18, 5), TUTORIAL, 224, 256, IMAGENET, epochs=1, random_crops=True
    ),
    "squashed": Teacher(
        "flowers", partial(resnet18, 5, 128), TUTORIAL, 224, None, SIGNED, epochs=1
    ),
}
