"""Image classifiers of the transformers library."""

from pathlib import Path
from typing import Any

from torch import nn

from compress.errors import DownloadError, InputError
from compress.networks.contract.parts import everything
from compress.networks.loading.outputs import one_row_an_image
from compress.networks.loading.processors import measured_contract
from compress.networks.network import Network
from compress.runtime import progress


def from_transformers(name: str, pretrained: bool) -> Network:
    """Load a classifier from a Hugging Face id or a local folder, without running remote code."""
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
        processor = transformers.AutoImageProcessor.from_pretrained(name, **safely)
        if pretrained:
            module, found = classifier.from_pretrained(name, output_loading_info=True, **safely)
        else:
            config = transformers.AutoConfig.from_pretrained(name, **safely)
            module, found = classifier.from_config(config, **safely), {}
    except ValueError as error:
        raise InputError(f"hf:{name} is no image classifier that transformers knows.") from error
    except Exception as error:  # The errors of HTTP clients share no narrower base.
        raise DownloadError(f"Cannot load hf:{name}: {error}") from error
    # A backbone loads with a random head, and transformers only warns.
    blank = any("num_batches_tracked" not in key for key in found.get("missing_keys", ()))
    is_published = pretrained and not is_local
    credit = f"{name} on Hugging Face (licence: see its card)" if is_published else None
    module.register_forward_hook(one_row_an_image)
    contract = measured_contract(
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0].numpy()
    )
    network = Network(
        module.float().eval(),
        contract.preprocess,
        f"hf:{name}",
        _labels(module),
        trained=pretrained,
        unfitted_head=blank,
        credit=credit,
        stated=everything("files"),
    )
    return contract.applied_to(network)


def _labels(module: nn.Module) -> tuple[str, ...]:
    """Return the config's class names, or an empty tuple for placeholders and ImageNet's.

    ImageNet's classes are left nameless so that they can be matched by any of their synonyms.
    """
    config: Any = module.config
    names = tuple(config.id2label[index] for index in range(config.num_labels))
    return () if names[0] in ("LABEL_0", "tench, Tinca tinca") else names
