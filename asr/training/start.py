"""What a run starts from: nothing, a published model's lower layers, or a whole model."""

from typing import NamedTuple

import torch

from asr.families import PretrainedFamily, files
from asr.families.characters import training as characters
from asr.families.hub import find_model
from asr.families.loading import family_of, read_model
from asr.families.training import FamilyTraining, FineTuning
from asr.training.config import TrainingConfig


class Start(NamedTuple):
    fine_tuning: FineTuning | None
    training: FamilyTraining


NEW_TRANSLATOR = Start(None, characters.TranslatorTraining())


def starting_point(given: TrainingConfig, device: torch.device) -> Start:
    if not given.start_from:
        return Start(None, characters.CharacterTraining())
    folder = find_model(given.start_from)
    family = family_of(files.read_json(folder / "config.json"), folder)
    if isinstance(family, PretrainedFamily) and not (given.keep_decoder or given.keep_encoder):
        fine_tuning = characters.on_pretrained_encoder(folder, given, on_cpu=device.type == "cpu")
    else:
        fine_tuning = read_model(folder).fine_tuning(given)
    training = fine_tuning.training or characters.CharacterTraining(fine_tuning.source)
    return Start(fine_tuning, training)
