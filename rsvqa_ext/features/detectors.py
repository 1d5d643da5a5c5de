"""Object detectors, of which only the boxes and scores are used."""

from torch import Tensor, nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.features.hugging_face import loading, whole_model


class TorchvisionDetector(nn.Module):
    """One of `torchvision.models.detection`, such as Faster R-CNN, with its default weights."""

    def __init__(self, name: str) -> None:
        from torchvision import models

        super().__init__()
        try:
            self.model = models.get_model(name, weights="DEFAULT")
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"features.detector '{name}' could not be loaded ({error}). Without a network, "
                "put its weights in TORCH_HOME's hub/checkpoints"
            ) from error

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        found = self.model([image])[0]
        height, width = image.shape[1:]
        return found["boxes"] / image.new_tensor([width, height, width, height]), found["scores"]


class HuggingFaceDetector(nn.Module):
    """A `transformers` detector, such as DETR, by its name on the hub or from a folder."""

    def __init__(self, name: str) -> None:
        super().__init__()
        with loading("features.detector", name):
            from transformers import AutoImageProcessor, AutoModelForObjectDetection

            self.processor = AutoImageProcessor.from_pretrained(name)
            self.model = whole_model(AutoModelForObjectDetection, name)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (image * 255).round().byte()
        inputs = self.processor(pixels, return_tensors="pt", input_data_format="channels_first")
        output = self.model(**inputs.to(image.device))
        found = self.processor.post_process_object_detection(output, threshold=0.0)[0]
        return found["boxes"], found["scores"]


def load_detector(name: str) -> nn.Module:
    """A module from one (3, height, width) image to its boxes, from 0 to 1, and their scores."""
    from torchvision import models

    in_torchvision = name in models.list_models(models.detection)
    return (TorchvisionDetector if in_torchvision else HuggingFaceDetector)(name).eval()
