"""What the public classes have beside their API. The record and the reference leave it out."""

import griffe

RECEIVED = {
    *("Actor", "Demonstrations", "Ensemble", "FilteredActor", "IqPolicy", "OfflineData", "QPolicy"),
    *("Scaler", "SeriesData", "SeriesForecaster", "TableModel", "Training", "TrainingData"),
    *("LatentMPC", "Linearisation", "Tracker", "TrackerMemory", "Trial"),
}
"""Users get these from a function, and never call their constructors."""
HELPERS = {
    "Actor": ("draw", "from_unit", "to_unit"),
    "Adapted": ("finish", "moments", "read"),
    "Batches": ("work",),
    "Ensemble": ("from_stored", "to_stored"),
    "EnsembleLearner": ("descend", "gradient", "shortened", "training_rows"),
    "GuidedMPC": ("trained_goal",),
    "InContextBatches": ("advance", "init", "policy", "sample"),
    "ModelBatches": ("advance", "init", "policy", "sample"),
    "OfflineData": ("high", "low", "models", "recorded"),
    "OfflineLearner": ("phases",),
    "OnlineEnsemble": ("advance", "init"),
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
    "Series": ("limits", "take"),
    "SeriesSplit": ("between", "fits", "folds", "limits", "recorded", "size", "spans", "trains_on"),
    "Simulation": ("estimate", "no_past", "particle", "remember", "start", "step", "usual_inputs"),
    "Steps": ("training_window", "whole_starts"),
    "Tracker": (
        *("act_in_standard_units", "alarm", "error_weights", "limited", "limits", "move_weights"),
        *("noise", "places", "resting_action", "scalers", "standard_limits"),
    ),
    "TrackerMemory": ("aimed", "estimates", "inputs", "past", "plan", "reference", "seen"),
}
"""Other modules of ours use these, so they have no underscore."""


class HideHelpers(griffe.Extension):
    def on_class_members(self, *, cls, **rest):
        for name in cls.members.keys() & HELPERS.get(cls.name, ()):
            cls.del_member(name)
