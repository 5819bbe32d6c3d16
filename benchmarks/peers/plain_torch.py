"""DEP on ResNet-18 as a plain float32 PyTorch script with a DataLoader, on a GPU if there is one.

Usage: plain_torch.py train SPLIT.csv MODEL.pt EPOCHS all|last   (the stages to train)
       plain_torch.py predict SPLIT.csv MODEL.pt OUT.csv         (the test rows)
"""

import csv
import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from matcli.nets.heads import DepHead

SIZE = 224
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = len(os.sched_getaffinity(0))
NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
AUGMENT = [transforms.RandomResizedCrop(SIZE, (0.8, 1)), transforms.RandomHorizontalFlip()]


class Photos(Dataset):
    def __init__(self, manifest: Path, split: str, steps: list) -> None:
        rows = list(csv.DictReader(manifest.read_text().splitlines()))
        self.classes = sorted({row["label"] for row in rows})
        self.rows, self.folder = [row for row in rows if row["split"] == split], manifest.parent
        self.prepare = transforms.Compose([*steps, *NORMALISE])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple:
        row = self.rows[index]
        return self.prepare(Image.open(self.folder / row["path"]).convert("RGB")), self.classes.index(row["label"])


def network(pretrained: bool) -> nn.Sequential:
    backbone = timm.create_model("resnet18.tv_in1k", pretrained=pretrained, num_classes=0, global_pool="")
    return nn.Sequential(backbone, DepHead(512, published=False), nn.Linear(128, 10)).to(DEVICE)


def train(manifest: Path, model: str, epochs: str, stages: str) -> None:
    loader = DataLoader(
        Photos(manifest, "train", AUGMENT), 32, shuffle=True, num_workers=WORKERS, persistent_workers=True
    )
    net = network(pretrained=True).train()
    if stages == "last":
        net[0].requires_grad_(False).eval().layer4.requires_grad_().train()
    groups = [{"params": net[0].parameters(), "lr": 1e-3}, {"params": net[1:].parameters(), "lr": 1e-2}]
    optimiser = torch.optim.SGD(groups, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, int(epochs) * len(loader))
    for _ in range(int(epochs)):
        for images, labels in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimiser.step()
            schedule.step()
    torch.save(net.state_dict(), model)


@torch.inference_mode()
def predict(manifest: Path, model: str, output: str) -> None:
    photos, net = Photos(manifest, "test", [transforms.Resize((SIZE, SIZE))]), network(pretrained=False).eval()
    net.load_state_dict(torch.load(model))
    lines = ["label,pred"]
    for images, labels in DataLoader(photos, 16, num_workers=WORKERS):
        answers = zip(labels, net(images.to(DEVICE)).argmax(1).cpu(), strict=True)
        lines += [f"{photos.classes[label]},{photos.classes[answer]}" for label, answer in answers]
    Path(output).write_text("\n".join(lines))


if __name__ == "__main__":
    torch.manual_seed(0)
    {"train": train, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
