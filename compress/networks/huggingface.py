"""Image classifiers of the transformers library."""

from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from compress import progress
from compress.data.preprocess import Preprocess
from compress.errors import DownloadError, InputError, some
from compress.networks.network import Network

UNUSUAL = "do_flip_channel_order", "include_top", "rescale_offset"


def from_transformers(name: str, pretrained: bool) -> Network:
    try:
        import transformers
    except ImportError:
        raise InputError(
            'hf: models need transformers. In the clone, run: pip install ".[hf]"'
        ) from None
    is_local = (folder := Path(name).expanduser()).is_dir()
    name = str(folder.resolve()) if is_local else name
    if not is_local:
        progress.say(f"Loading {name} from Hugging Face; it is downloaded on first use.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    classifier, safely = transformers.AutoModelForImageClassification, {"trust_remote_code": False}
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, **safely).to_dict()
        if pretrained:
            module, found = classifier.from_pretrained(name, output_loading_info=True, **safely)
        else:
            config = transformers.AutoConfig.from_pretrained(name, **safely)
            module, found = classifier.from_config(config, **safely), {}
    except OSError as error:
        raise DownloadError(f"Cannot load hf:{name}: {error}") from error
    except ValueError as error:
        raise InputError(f"hf:{name} is no image classifier that transformers knows.") from error
    # A backbone loads with a random head, and transformers only warns.
    blank = any("num_batches_tracked" not in key for key in found.get("missing_keys", ()))
    credit = (
        f"{name} on Hugging Face (licence: see its card)" if pretrained and not is_local else None
    )
    return Network(
        module,
        _preprocess(processor),
        f"hf:{name}",
        _labels(module),
        trained=pretrained,
        blank_head=blank,
        credit=credit,
    )


def _labels(module: nn.Module) -> tuple[str, ...]:
    """None if they are placeholders, or ImageNet's, which go by more names than these."""
    config: Any = module.config
    names = tuple(config.id2label[index] for index in range(config.num_labels))
    return () if names[0] in ("LABEL_0", "tench, Tinca tinca") else names


def _preprocess(given: dict[str, Any]) -> Preprocess:
    def sides(size: dict[str, int]) -> int | tuple[int, int]:
        return size.get("shortest_edge") or (size["height"], size["width"])

    unusual = [key for key in UNUSUAL if given.get(key)] + ["do_rescale"] * (
        not given.get("do_rescale", True)
    )
    if unusual or "size" not in given:
        raise InputError(
            f"Its image processor does more than resize, crop and normalise ({some(unusual)}). "
            "Build those steps into it, in a file.py:factory."
        )
    resize = sides(given["size"])
    size = sides(given["crop_size"]) if given.get("do_center_crop") else resize
    if isinstance(resize, int) and (share := given.get("crop_pct")):
        # ConvNeXt's processor, which ResNet shares, squashes pictures from 384 pixels up.
        size, resize = resize, int(resize / share) if resize < 384 else (resize, resize)
    normalises = given.get("do_normalize", True) and given.get("image_mean")
    return Preprocess.model_validate(
        {
            "resize": resize,
            "size": (size, size) if isinstance(size, int) else size,
            "interpolation": Image.Resampling(given.get("resample", 2)).name.lower(),
            "mean": given["image_mean"] if normalises else (0, 0, 0),
            "std": given["image_std"] if normalises else (1, 1, 1),
        }
    )
