"""The modules of Coqui's `trainer` package, made of our objects."""

import sys
from importlib import import_module
from types import ModuleType

_CLASSES = {
    ".trainer": "Trainer",
    ".settings": "TrainerArgs TrainerConfig",
    ".model": "TrainerModel",
}

# Each of Coqui's modules, then where its names come from. A parent precedes its children.
_MODULES = {
    "": _CLASSES,
    "trainer": _CLASSES | {".averages": "KeepAverage"},
    "config": {".settings": "TrainerArgs TrainerConfig"},
    "model": {".model": "TrainerModel"},
    "callbacks": {".events": "TrainerCallback"},
    "logger": {".console": "logger"},
    "distribute": {"tenuto.compat.scripts": "distribute get_gpus"},
    "io": {
        ".storage": "copy_model_files get_user_data_dir load_checkpoint load_fsspec save_fsspec",
        ".checkpoints": "get_last_checkpoint keep_n_checkpoints save_best_model save_checkpoint "
        "save_model sort_checkpoints",
    },
    "torch": {
        "torch.utils.data": "DistributedSampler",
        ".sharding": "DistributedSamplerWrapper",
        ".optimization": "NoamLR StepwiseGradualLR",
    },
    "trainer_utils": {
        ".optimization": "get_optimizer get_scheduler",
        ".utilities": "is_aim_available is_apex_available is_clearml_available "
        "is_mlflow_available is_wandb_available",
    },
    "generic_utils": {
        ".averages": "KeepAverage",
        ".hooks": "isimplemented",
        ".utilities": "count_parameters get_commit_hash get_cuda get_experiment_folder_path "
        "get_git_branch is_pytorch_at_least_2_3 is_pytorch_at_least_2_4 "
        "remove_experiment_folder set_partial_state_dict to_cuda",
    },
    "logging": {
        ".console": "ConsoleLogger",
        ".dashboards": "BaseDashboardLogger DummyLogger",
        ".services": "logger_factory",
    },
    "logging.console_logger": {".console": "ConsoleLogger"},
    "logging.base_dash_logger": {".dashboards": "BaseDashboardLogger"},
    "logging.dummy_logger": {".dashboards": "DummyLogger"},
    "logging.tensorboard_logger": {".dashboards": "TensorboardLogger"},
    "logging.wandb_logger": {".services": "WandbLogger"},
    "logging.mlflow_logger": {".services": "MLFlowLogger"},
    "logging.aim_logger": {".services": "AimLogger"},
    "logging.clearml_logger": {".services": "ClearMLLogger"},
    "utils": {},
    "utils.distributed": {
        ".utilities": "get_rank is_dist_avail_and_initialized is_main_process "
        "rank_zero_logger_info rank_zero_only rank_zero_print reduce_tensor"
    },
    "utils.cuda_memory": {".utilities": "gc_cuda should_reduce_batch_size"},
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
