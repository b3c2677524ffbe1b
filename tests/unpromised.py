"""What the public classes have beside their API. The record and the reference leave it out."""

import griffe

RECEIVED = {
    *("Actor", "Demonstrations", "Ensemble", "FilteredActor", "IqPolicy", "OfflineData", "QPolicy"),
    *("Scaler", "SeriesData", "SeriesForecaster", "TableModel", "Training", "TrainingData"),
    *("LatentMPC", "Linearisation", "Tracker", "TrackerMemory", "Trial"),
    *("FreeRun", "Scores", "Setup"),
}
"""Users get these from a function, and never call their constructors."""
HELPERS = {
    "Actor": ("draw", "from_unit", "to_unit"),
    "Adapted": ("finish", "moments", "read"),
    "Batches": ("work",),
    "ContextNetwork": ("training_rows", "with_coordinates"),
    "Ensemble": ("from_stored", "to_stored"),
    "EnsembleLearner": (
        *("architecture", "brief", "descend", "gradient", "shortened", "starts", "training_rows"),
    ),
    "GRU": ("with_coordinates",),
    "GuidedMPC": ("trained_goal",),
    "InContextBatches": ("advance", "init", "policy", "sample"),
    "LanguageModel": ("require_finite",),
    "LatentMPC": ("explore", "model"),
    "MLP": ("memory", "with_coordinates"),
    "ModelBatches": ("advance", "init", "policy", "sample"),
    "OfflineData": ("high", "low", "models", "recorded"),
    "OfflineLearner": ("phases",),
    "OnlineEnsemble": ("advance", "inherited", "init"),
    "OnlineLearner": ("phases", "random_rows"),
    "Past": ("blank", "context"),
    "QuadraticReward": ("in_units",),
    "Scaler": ("high", "low", "remainder"),
    "SeriesData": (
        *("axes", "counts", "extends", "model", "readings", "rows", "unbroken", "validation"),
        *("values", "windows"),
    ),
    "SeriesForecaster": ("least", "samples"),
    "SeriesModel": ("continue_table",),
    "Series": ("limits", "parts", "take"),
    "SeriesSplit": ("between", "fits", "folds", "limits", "recorded", "size", "spans", "trains_on"),
    "Simulation": (
        *("estimate", "inputs", "no_past", "particle", "remember", "start", "step", "usual_inputs"),
    ),
    "StateSpace": ("with_coordinates",),
    "Steps": ("training_window", "whole_starts"),
    "Tracker": (
        *("act_in_standard_units", "alarm", "error_weights", "limited", "limits", "move_weights"),
        *("noise", "places", "resting_action", "scalers", "standard_limits"),
    ),
    "TrackerMemory": ("aimed", "estimates", "inputs", "past", "plan", "reference", "seen"),
    "Trainer": ("train",),
    "TrainingData": ("in_coordinates",),
}
"""Other modules of ours use these, so they have no underscore."""


class HideHelpers(griffe.Extension):
    def on_class_members(self, *, cls, **rest):
        for name in cls.members.keys() & HELPERS.get(cls.name, ()):
            cls.del_member(name)
