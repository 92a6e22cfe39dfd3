"""The modules of Coqui's `trainer` package, made of our objects."""

import sys
from importlib import import_module
from types import ModuleType

_CLASSES = {
    ".trainer": "Trainer",
    ".api.config": "TrainerArgs TrainerConfig",
    ".api.model": "TrainerModel",
}

# Each of Coqui's modules, then where its names come from. A parent precedes its children.
_MODULES = {
    "": _CLASSES,
    "trainer": _CLASSES | {".api.averages": "KeepAverage"},
    "config": {".api.config": "TrainerArgs TrainerConfig"},
    "model": {".api.model": "TrainerModel"},
    "callbacks": {".api.callbacks": "TrainerCallback"},
    "logger": {".api.console": "logger"},
    "distribute": {"tenuto.compat.scripts": "distribute get_gpus"},
    "io": {
        ".api.files": "copy_model_files get_user_data_dir load_checkpoint load_fsspec save_fsspec",
        ".checkpoints.pth": "get_last_checkpoint keep_n_checkpoints save_best_model "
        "save_checkpoint save_model sort_checkpoints",
    },
    "torch": {
        "torch.utils.data": "DistributedSampler",
        ".api.distributed": "DistributedSamplerWrapper",
        ".api.optimizers": "NoamLR StepwiseGradualLR",
    },
    "trainer_utils": {
        ".api.optimizers": "get_optimizer get_scheduler",
        ".api.utilities": "is_aim_available is_apex_available is_clearml_available "
        "is_mlflow_available is_wandb_available",
    },
    "generic_utils": {
        ".api.averages": "KeepAverage",
        ".api.model": "isimplemented",
        ".api.utilities": "count_parameters get_commit_hash get_cuda get_experiment_folder_path "
        "get_git_branch is_pytorch_at_least_2_3 is_pytorch_at_least_2_4 "
        "remove_experiment_folder set_partial_state_dict to_cuda",
    },
    "logging": {
        ".api.console": "ConsoleLogger",
        ".api.dashboards": "BaseDashboardLogger DummyLogger",
        ".api.services": "logger_factory",
    },
    "logging.console_logger": {".api.console": "ConsoleLogger"},
    "logging.base_dash_logger": {".api.dashboards": "BaseDashboardLogger"},
    "logging.dummy_logger": {".api.dashboards": "DummyLogger"},
    "logging.tensorboard_logger": {".api.dashboards": "TensorboardLogger"},
    "logging.wandb_logger": {".api.services": "WandbLogger"},
    "logging.mlflow_logger": {".api.services": "MLFlowLogger"},
    "logging.aim_logger": {".api.services": "AimLogger"},
    "logging.clearml_logger": {".api.services": "ClearMLLogger"},
    "utils": {},
    "utils.distributed": {
        ".api.distributed": "get_rank is_dist_avail_and_initialized is_main_process "
        "rank_zero_logger_info rank_zero_only rank_zero_print reduce_tensor"
    },
    "utils.cuda_memory": {".api.utilities": "gc_cuda should_reduce_batch_size"},
}


def fill_package(root: str) -> None:
    """Give the module `root`, which is being imported, its names and its submodules."""
    for path, sources in _MODULES.items():
        name = f"{root}.{path}" if path else root
        module = sys.modules.setdefault(name, ModuleType(name))
        exported = {
            each: getattr(import_module(source, __package__), each)
            for source, names in sources.items()
            for each in names.split()
        }
        # With an empty `__path__`, a submodule that we lack is not looked for elsewhere.
        vars(module).update(exported, __all__=list(exported), __path__=[])
        if path:
            parent, _, child = name.rpartition(".")
            setattr(sys.modules[parent], child, module)
    vars(sys.modules[root])["__version__"] = "0.4.0"
